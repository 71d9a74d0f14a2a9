// printf for every target. Python formats each value, so all transcripts can be compared.
#include "libc.h"

void print_text(const char *start, long long length);
void print_integer(long long value);
void print_real(double value);

int printf(const char *format, ...) {
  va_list list;
  va_start(list, format);
  for (const char *at = format; *at; at++) {
    if (*at != '%') {
      print_text(at, 1);
      continue;
    }
    int longs = 0;
    while (*++at != 'd' && *at != 'g' && *at != 's') longs += *at == 'l' || *at == 'L';
    if (*at == 's') {
      const char *text = va_arg(list, const char *);
      print_text(text, strlen(text));
    } else if (*at == 'g') {
      print_real(longs ? (double)va_arg(list, long double) : va_arg(list, double));
    } else {
      print_integer(longs > 1 ? va_arg(list, long long) : longs ? va_arg(list, long) : va_arg(list, int));
    }
  }
  va_end(list);
  return 1;
}

int puts(const char *text) { return printf("%s\n", text); }
