// Symbols, sections and relocations. Every program here prints a transcript from run().
#include <errno.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int tentative;
long tentative_array[1000];
__attribute__((weak)) int weak_value = 3;
__attribute__((weak)) int weak_function(int x) { return x + weak_value; }
extern int absent_value __attribute__((weak));
extern int absent_function(void) __attribute__((weak));
extern int absent_hidden __attribute__((weak, visibility("hidden")));

static int original = 10;
int twice(int x) { return 2 * x; }
#ifdef __APPLE__ // which has no aliases
#define other_name original
#define doubled twice
#else
extern int other_name __attribute__((alias("original")));
int doubled(int) __attribute__((alias("twice")));
#endif
int renamed(void) __asm__("its.real$name");
int renamed(void) { return 77; }

_Alignas(4096) char page[10] = "page";
#ifdef PORTABLE
#define MOST_ALIGNED 8192
#else
#define MOST_ALIGNED 65536
#endif
_Alignas(MOST_ALIGNED) char zeros[3];
_Alignas(256) const char fixed[] = "fixed";
__attribute__((aligned(1024))) int aligned_function(void) { return 1; }

static int misalignment(const void *address, uintptr_t alignment) {
  volatile uintptr_t opaque = (uintptr_t)address;
  return opaque % alignment;
}

#ifndef PORTABLE
struct entry { const char *name; long count; };
#define ENTRY(name) \
  static struct entry name __attribute__((used, section("registry"))) = {#name, sizeof #name}
ENTRY(a);
ENTRY(bb);
ENTRY(ccc);
extern struct entry __start_registry[], __stop_registry[];
extern char __start_nothing[] __attribute__((weak));
__attribute__((section("own_code"), noinline)) int elsewhere(int x) { return x - 1; }

static int resolutions;
static int chosen(int x) { return x * x; }
static void *resolve(void) { resolutions = 1; return chosen; }
int squared(int) __attribute__((ifunc("resolve")));
int (*volatile squared_pointer)(int) = squared;
static FILE **volatile stream = &stdout;
#endif

static const char *const words[] = {"zero", "one", "two"};
static int (*const operations[])(int) = {twice, weak_function, abs};
static char *volatile inside = page + 2;

__attribute__((noinline)) static int jump(int x) {
  switch (x) {
  case 0: return twice(tentative);
  case 1: return original++;
  case 2: tentative += 5; return 0;
  case 3: return weak_function(9);
  case 4: return puts("four") > 0;
  case 5: return other_name * 3;
  default: return -1;
  }
}

__attribute__((noinline)) static const char *look_up(int x) {
  switch (x) {
  case 0: return "north";
  case 1: return "east";
  case 2: return "south";
  case 3: return "west";
  default: return "lost";
  }
}

static double total(int count, ...) {
  va_list list;
  va_start(list, count);
  double sum = 0;
  while (count--) sum += va_arg(list, double);
  va_end(list);
  return sum;
}

static int descending(const void *a, const void *b) { return *(int *)b - *(int *)a; }

void run(void) {
  printf("common %d %ld\n", ++tentative, tentative_array[999] += 2);
  printf("weak %d %d %d", weak_function(1), !&absent_value, !&absent_hidden);
  printf(" %d\n", absent_function ? absent_function() : -1);
  *(volatile int *)&other_name += 1;
  printf("alias %d %d %d\n", *(volatile int *)&original, doubled(4), renamed());
  printf("aligned %d %d %d %d\n", misalignment(page, 4096), misalignment(zeros, MOST_ALIGNED),
         misalignment(fixed, 256), misalignment(aligned_function, 1024));
#ifndef PORTABLE
  long sum = 0;
  for (struct entry *each = __start_registry; each < __stop_registry; each++)
    sum += each->count++ * strlen(each->name);
  printf("section %ld %ld %d %d\n", sum, *(volatile long *)&bb.count, !__start_nothing,
         elsewhere(3));
  printf("ifunc %d %d %d\n", squared(5), squared_pointer(6), resolutions);
  errno = 0;
  strtol("99999999999999999999", NULL, 10);
  fprintf(stdout, "host %d %d\n", errno == ERANGE, *stream == stdout);
#endif
  for (volatile int i = 0; i < 7; i++) {
    int jumped = jump(i);
    printf("table %s %d %d %s\n", words[i % 3], operations[i % 3](-i), jumped, look_up(i));
  }
  int numbers[] = {2, 9, 4};
  qsort(numbers, 3, sizeof(int), descending);
  printf("calls %d %g %s\n", numbers[0], total(3, 1.5, 2.0, 4.0), inside);
}
