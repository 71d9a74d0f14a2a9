// Large and variable frames, jumps out of them, thread-locals, and structures passed by value.
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

struct small { float x, y; };
struct large { long long values[700]; };
static _Thread_local int calls = 5;

__attribute__((noinline)) static int far_end(int at) {
  volatile char buffer[100000];
  buffer[at] = 3;
  buffer[sizeof buffer - 1] = 4;
  return buffer[at] + buffer[sizeof buffer - 1];
}

__attribute__((noinline)) static double weigh(int count, double a, struct small b, double c) {
  volatile double items[count];
  for (int i = 0; i < count; i++) items[i] = a * i;
  return items[count - 1] + b.x * b.y + c;
}

__attribute__((noinline)) struct large shifted(struct large all, int by) {
  for (int i = 0; i < 700; i++) all.values[i] += by + i;
  return all;
}

static jmp_buf back;

__attribute__((noinline)) static int descend(int depth) {
  volatile int here = depth;
  if (!depth) longjmp(back, 7);
  return descend(depth - 1) + here;
}

void run(void) {
  if (setjmp(back)) puts("jumped");
  else descend(calls);
  struct large all;
  memset(&all, 0, sizeof all);
  calls++;
  printf("frames %d %g", far_end(calls), weigh(3000 + calls, 0.5, (struct small){2, 3}, 0.25));
  printf(" %lld %lld\n", shifted(all, calls).values[699], all.values[699]);
}
