// An interpreter that dispatches by computed goto.
#include <stdio.h>

static long accumulator;

void run(void) {
  static void *const labels[] = {&&add, &&twice, &&stop};
  static volatile char program[] = {0, 0, 1, 0, 1, 2};
  int at = 0;
  goto *labels[program[at++]];
add:
  accumulator += 3;
  goto *labels[program[at++]];
twice:
  accumulator *= 2;
  goto *labels[program[at++]];
stop:
  printf("goto %ld\n", accumulator);
}
