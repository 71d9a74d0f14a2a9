// Loops as front ends write them. `check` mixes the results of all.
#include <csetjmp>
#include <cstdarg>
#include <cstring>

namespace {

long nest(long n) {
  double grid[5][6] = {};
  for (int round = 0; round < 3; round++)
    for (long i = 0; i < n; i++) {
      if (i == round) continue;
      for (long j = 0; j <= i; j++) grid[i][j] += i * j + round;
    }
  return grid[4][3] + grid[2][2];
}

long interpret(const unsigned char *code) {
  static const void *const steps[] = {&&add, &&twice, &&again, &&stop};
  long value = 0, turns = 0;
  goto *steps[*code++];
add:
  value += *code++;
  goto *steps[*code++];
twice:
  for (int i = 0; i < 4; i++) value += value >> i;
  goto *steps[*code++];
again:
  if (++turns < 6) code -= 4;
  goto *steps[*code++];
stop:
  return value;
}

long by_switch(const char *text) {
  for (long value = 0;; text++) switch (*text) {
      case 0: return value;
      case '+': value += 7; [[fallthrough]];
      case '*': value *= 3; break;
      default: value ^= *text;
    }
}

struct Range {
  long at, end;
  bool next(long &out) { return (out = at++) < end; }
};
struct Counted {
  long *count;
  ~Counted() { ++*count; }
};
struct Step {
  virtual long of(long x) { return x % 50 == 3 ? throw x : x; }
};

long with_exceptions(Step &step, long n) {
  long destroyed = 0, sum = 0, i;
  Counted outer{&destroyed};
  for (Range range{0, n}; range.next(i);) try {
      Counted inner{&destroyed};
      sum += step.of(i);
    } catch (long thrown) {
      if (thrown > 100) throw sum + destroyed;
      sum *= 2;
    }
  return sum;
}

// The loop that destroys the array runs after the throw, and before a handler is chosen.
long while_unwinding(Step &step, long n) {
  long destroyed = 0;
  try {
    Counted many[40];
    for (Counted &each : many) each.count = &destroyed;
    return step.of(n);
  } catch (char) {
    return -1;
  } catch (long thrown) {
    return thrown + destroyed;
  } catch (double) {
    return -2;
  } catch (int) {
    return -3;
  }
}

struct Large {
  long items[9];
};
[[gnu::noinline]] Large by_value(Large large) {
  for (int i = 1; i < 9; i++) {
    char scratch[16];
    std::memset(scratch, i, sizeof scratch);
    large.items[i] += large.items[i - 1] + scratch[i];
  }
  return large;
}

long variadic(int count, ...) {
  va_list list;
  va_start(list, count);
  long sum = 0;
  while (count--) sum = sum * 2 + va_arg(list, int);
  va_end(list);
  return sum;
}

long with_setjmp() {
  std::jmp_buf start;
  volatile long tries = 0;
  if (setjmp(start)) return tries;
  for (;;)
    if (++tries == 6) std::longjmp(start, 1);
}

}  // namespace

extern "C" {
volatile long five = 5;
unsigned char program[] = {0, 9, 1, 2, 3};
char text[] = "a+b*c+d";
Step step, *chosen = &step;

long check() {
  long caught = 0;
  try {
    with_exceptions(*chosen, 100 * five);
  } catch (long sum) {
    caught = sum;
  }
  long parts[] = {nest(five),  interpret(program),          by_switch(text), caught,
                  with_setjmp(), by_value({{five}}).items[8], variadic(five, 1, 2, 3, 4, 5),
                  while_unwinding(*chosen, five - 2)};
  long mixed = 0;
  for (long part : parts) mixed = (mixed * 1009 + part) % 1000000007;
  return mixed;
}
}
