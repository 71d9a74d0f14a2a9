// The order of constructors, destructors and exit handlers.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static int started;

static void handler_a(void) { puts("handler a"); }
static void handler_b(void) { printf("handler b %d\n", started); }
static void with_argument(int status, void *text) { printf("on_exit %d %s\n", status, (char *)text); }
static void nested(void) { puts("nested"); atexit(handler_a); }
static void around_fork(void) { started += 1000; }

__attribute__((constructor)) static void plain_first(void) { printf("plain 1 %d\n", started++); }
__attribute__((constructor(2000))) static void late(void) { printf("2000 %d\n", started++); }
__attribute__((constructor)) static void plain_second(void) { printf("plain 2 %d\n", started++); }
__attribute__((constructor(101))) static void early(void) {
  printf("101 %d\n", started++);
  atexit(nested);
#ifndef PORTABLE
  pthread_atfork(around_fork, NULL, NULL);
#endif
}

__attribute__((destructor(101))) static void last(void) { printf("~101 %d\n", started++); }
__attribute__((destructor)) static void end_first(void) { puts("~plain 1"); }
__attribute__((destructor(2000))) static void sooner(void) { puts("~2000"); }
__attribute__((destructor)) static void end_second(void) { puts("~plain 2"); }

void run(void) {
  printf("run %d\n", started++);
  atexit(handler_b);
#ifndef PORTABLE
  on_exit(with_argument, "text");
#endif
}
