#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace ckptcheck::reference::cpu {

using Index = std::int64_t;

// Threads that share the parts of one operation after another. They start when there is first something to
// share. The caller works too, and takes any part that no other has begun, so busy cores do not stall it.
// For one caller at a time.
class ThreadPool {
 public:
  explicit ThreadPool(int size) : size_(size) {}
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int size() const { return size_; }

  // Calls `work`, which must not throw, once with each number below `parts`.
  void share(Index parts, const std::function<void(Index)>& work);

 private:
  void help();
  void take_parts();
  void wait_until(const std::function<bool()>& ready);
  void wake();

  int size_;
  const std::function<void(Index)>* work_ = nullptr;
  std::atomic<Index> unclaimed_ = 0, unfinished_ = 0;
  std::atomic<bool> ending_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::jthread> helpers_;
};

}  // namespace ckptcheck::reference::cpu
