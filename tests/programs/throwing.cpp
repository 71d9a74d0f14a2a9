// One side of an exception that crosses modules, chosen with -DTHROWER or -DCATCHER.
#include <stdexcept>

#ifdef THROWER
extern "C" long thrower(long x) {
  if (x > 0) throw std::range_error("12345");
  return x;
}
#endif

#ifdef CATCHER
extern "C" long catcher(long (*function)(long), long x) {
  try {
    return function(x);
  } catch (const std::runtime_error &error) {
    return error.what()[x] - '0';
  }
}
#endif
