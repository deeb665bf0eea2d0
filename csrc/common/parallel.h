// Threading, on torch's own pool: a second OpenMP runtime would fight it.
#pragma once

#include <algorithm>
#include <atomic>

#include "common/tensor.h"

namespace mmrot {

// Hands out the tasks 0 … count - 1 to whichever thread asks next, which evens out uneven work.
class TaskQueue {
 public:
  explicit TaskQueue(int64_t count) : count_(count) {}
  bool take(int64_t& task) { return (task = next_.fetch_add(1, std::memory_order_relaxed)) < count_; }

 private:
  const int64_t count_;
  std::atomic<int64_t> next_{0};
};

// Runs worker(queue) once on each thread, so that it can set up its scratch memory and then take tasks.
// Validate first: an exception loses its message on the way out of the pool.
template <class Worker>
void run_workers(int64_t tasks, const Worker& worker) {
  TaskQueue queue(tasks);
  const int64_t threads = std::min<int64_t>(tasks, torch::stable::get_num_threads());
  if (threads == 1) worker(queue);
  if (threads > 1) torch::stable::parallel_for(0, threads, 1, [&](int64_t, int64_t) { worker(queue); });
}

// Calls body(begin, end) on pieces of [0, count). The pieces do not depend on the number of threads.
template <class Body>
void parallel_ranges(int64_t count, int64_t piece, const Body& body) {
  run_workers(ceil_div(count, piece), [&](TaskQueue& queue) {
    for (int64_t i; queue.take(i);) body(i * piece, std::min(count, (i + 1) * piece));
  });
}

// Calls body(i) for each i below `count`, on `input`'s device. launch.cuh has the overload for CUDA.
template <class Body>
void for_each_index(Cpu, const Tensor& /*input*/, int64_t count, const Body& body) {
  parallel_ranges(count, 2048, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) body(i);
  });
}

}  // namespace mmrot
