// Code that asks an x86-64 processor what it can do.
#include <stdio.h>

static int numbers[100];

__attribute__((target_clones("avx512f", "avx2", "default"))) int fill(int step) {
  int sum = 0;
  for (int i = 0; i < 100; i++) sum += numbers[i] += i * step;
  return sum;
}

void run(void) {
  printf("clones %d %d %d\n", fill(3), !!__builtin_cpu_supports("avx2"),
         !!__builtin_cpu_is("amd"));
}
