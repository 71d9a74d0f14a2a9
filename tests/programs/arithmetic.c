// Operations that become calls to the compiler's runtime, or to libm.
#include <complex.h>
#include <math.h>
#include <stdatomic.h>
#include <stdio.h>

static volatile __int128 wide = (__int128)1 << 100;
static volatile double real = 2.5;
static volatile long double longer = 1.25L;
static volatile int three = 3;
static _Atomic long long counter;
struct triple { long long a, b, c; };
static _Atomic struct triple big;
static _Atomic __int128 pair;
static float samples[64];

void run(void) {
  wide += 12345;
  printf("i128 %lld %lld %lld %g %lld\n", (long long)(wide / 1000000000039),
         (long long)(-wide % 1000003),
         (long long)((unsigned __int128)wide / (three + 4)), (double)wide,
         (long long)((__int128)(real * 1e30) >> 64));
  printf("libm %.9g %.9g %g %g\n", sin(real), pow(real, 1.5), fmod(real, 1),
         __builtin_powi(real, three));
  double complex z = real + three * I, quotient = z * z / (z + 1);
  printf("complex %.9g %.9g %.9Lg\n", creal(quotient), cimag(quotient), longer * longer / 3);
  long long expected = atomic_fetch_add(&counter, 2) + 2;
  int swapped = atomic_compare_exchange_strong(&counter, &expected, expected * 3);
  struct triple old = big;
  big = (struct triple){old.a + 1, old.b + 2, old.c + 3};
  pair = pair + wide;
  printf("atomic %d %lld %lld %lld\n", swapped, counter, old.c, (long long)(pair >> 90));
  float sum = 0;
  for (int i = 0; i < 64; i++) samples[i] += i % 2 ? 0.5f * i : -0.25f;
  for (int i = 0; i < 64; i++) sum += fabsf(samples[i]);
  printf("vector %g\n", sum);
}
