// A numeric loop nest, all in one call: products of matrices.
#include <stdlib.h>

enum { N = 256 };

long run(long unused, long scale) {
  double *a = malloc(3 * N * N * sizeof *a), *b = a + N * N, *c = b + N * N;
  for (long i = 0; i < N * N; i++) a[i] = i % 7, b[i] = i % 5, c[i] = 0;
  for (long round = 0; round < scale; round++)
    for (long i = 0; i < N; i++)
      for (long k = 0; k < N; k++)
        for (long j = 0; j < N; j++) c[i * N + j] += a[i * N + k] * b[k * N + j];
  long result = c[N + 1];
  free(a);
  return result;
}
