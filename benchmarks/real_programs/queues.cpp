// A thread pool and moodycamel's lock-free queue, with futures and thread-local objects.
#include <concurrentqueue/concurrentqueue.h>
#include <stdexcept>
#include <thread_pool/thread_pool.hpp>

static std::atomic<long> flushed;

struct Tally {
  long count = 0;
  ~Tally() { flushed += count; }
};

static thread_local Tally tally;

extern "C" long run(long workload, long scale) {
  moodycamel::ConcurrentQueue<long> queue;
  long before = flushed, sum = 0;
  {
    thread_pool::ThreadPool pool(3);
    std::vector<std::future<long>> results;
    for (long i = 0; i < 50 * scale; i++)
      results.push_back(pool.Submit([&queue, workload, i] {
        tally.count += i;
        queue.enqueue(i * i);
        if (workload && i % 7 == 0) throw std::range_error("seven");
        return i;
      }));
    for (auto &each : results) try {
        sum += each.get();
      } catch (const std::range_error &) {
        sum -= 1000;
      }
  }
  for (long item; queue.try_dequeue(item);) sum += item;
  sum += std::async(std::launch::async, [scale] { return scale * scale; }).get();
  return sum + flushed - before;
}
