// The parts of the standard library that need thread-locals, its own or the program's.
#include <atomic>
#include <future>
#include <mutex>
#include <string>

static std::atomic<long> destroyed;

struct Log {
  std::string text = "a string that is too long to be stored inline";
  ~Log() { destroyed += text.back() - '0'; }
};
static thread_local Log thread_log;

extern "C" long once() {
  static std::once_flag flag;
  static long calls;
  std::call_once(flag, [] { calls++; });
  return calls;
}

extern "C" long in_two_threads() {
  auto task = [](char digit) { return (thread_log.text += digit).size(); };
  destroyed = 0;
  auto first = std::async(std::launch::async, task, '3');
  auto second = std::async(std::launch::async, task, '4');
  long sizes = first.get() + second.get();
  return 100 * sizes + destroyed;
}
