// A function for a rare x86-64 feature, called only where the processor has it.
#include <stdio.h>

__attribute__((target("xop"), noinline)) static int special(int x) { return x + 1; }

void run(void) { printf("guarded %d\n", __builtin_cpu_supports("xop") ? special(1) : 0); }
