// Taskflow's work-stealing executor, with futures and thread-local objects.
#include <taskflow/taskflow.hpp>

static std::atomic<long> flushed;

struct Tally {
  long count = 0;
  ~Tally() { flushed += count; }
};

extern "C" long run(long workload, long scale) {
  static thread_local Tally tally;
  long before = flushed, sum = 0;
  {
    tf::Executor executor(3);
    tf::Taskflow graph;
    tf::Task last = graph.emplace([] {});
    for (long i = 0; i < 50 * scale; i++) graph.emplace([i] { tally.count += i; }).precede(last);
    executor.run_n(graph, 1 + workload).wait();
    sum += std::async(std::launch::async, [scale] { return scale * scale; }).get();
  }
  return sum + flushed - before;
}
