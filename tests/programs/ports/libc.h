// As much of the C library as the test programs use, for targets whose own headers are not free.
#pragma once
#include <stdarg.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif
// print.c has these two. Under Apple's ABI, glibc could not read their variable arguments.
#define printf port_printf
#define puts port_puts
int printf(const char *, ...);
int puts(const char *);

int abs(int);
int atexit(void (*)(void));
void *memset(void *, int, size_t);
void *memcpy(void *, const void *, size_t);
size_t strlen(const char *);
void qsort(void *, size_t, size_t, int (*)(const void *, const void *));
double sin(double), pow(double, double), fmod(double, double);
float fabsf(float);

typedef struct { _Alignas(16) char bytes[512]; } jmp_buf[1];
#ifdef __MINGW32__
int _setjmp(jmp_buf, void *) __attribute__((returns_twice));
#define setjmp(buffer) _setjmp(buffer, __builtin_frame_address(0))
#else
int _setjmp(jmp_buf) __attribute__((returns_twice));
#define setjmp _setjmp
#endif
void longjmp(jmp_buf, int) __attribute__((noreturn));
#ifdef __cplusplus
}
#endif

#ifndef __cplusplus
#define complex _Complex
#define I __builtin_complex(0.0, 1.0)
#define creal(z) __real__(z)
#define cimag(z) __imag__(z)
#endif
