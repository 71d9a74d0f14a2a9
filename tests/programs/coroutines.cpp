// A generator, and tasks that await each other by symmetric transfer.
#include <coroutine>

struct Generator {
  struct promise_type {
    long value;
    Generator get_return_object() { return {Handle::from_promise(*this)}; }
    std::suspend_always initial_suspend() { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    std::suspend_always yield_value(long next) { return value = next, std::suspend_always{}; }
    void return_void() {}
    void unhandled_exception() {}
  };
  using Handle = std::coroutine_handle<promise_type>;
  Handle handle;
  ~Generator() { handle.destroy(); }
};

struct Task {
  struct promise_type {
    long result;
    std::coroutine_handle<> waiting = std::noop_coroutine();
    struct Transfer : std::suspend_always {
      template <class H> std::coroutine_handle<> await_suspend(H own) noexcept {
        return own.promise().waiting;
      }
    };
    Task get_return_object() { return {Handle::from_promise(*this)}; }
    std::suspend_always initial_suspend() { return {}; }
    Transfer final_suspend() noexcept { return {}; }
    void return_value(long value) { result = value; }
    void unhandled_exception() {}
  };
  using Handle = std::coroutine_handle<promise_type>;
  Handle handle;
  ~Task() { handle.destroy(); }
  bool await_ready() { return false; }
  Handle await_suspend(std::coroutine_handle<> caller) {
    return handle.promise().waiting = caller, handle;
  }
  long await_resume() { return handle.promise().result; }
};

Generator squares(long n) {
  for (long i = 0; i < n; i++) co_yield i * i;
}

Task sum_to(long n) { co_return n ? n + co_await sum_to(n - 1) : 0; }

extern "C" long run() {
  long total = 0;
  for (Generator each = squares(10); each.handle.resume(), !each.handle.done();)
    total += each.handle.promise().value;
  Task task = sum_to(100);
  task.handle.resume();
  return total + task.await_resume();  // 285 + 5050
}
