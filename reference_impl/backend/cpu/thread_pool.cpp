#include "reference_impl/backend/cpu/thread_pool.h"

#include <algorithm>
#include <chrono>

namespace ckptcheck::reference::cpu {
namespace {

// The next operation usually comes sooner than a sleeping thread could be woken.
constexpr std::chrono::microseconds kPatience{500};

}  // namespace

ThreadPool::~ThreadPool() {
  ending_ = true;
  wake();
}

void ThreadPool::share(Index parts, const std::function<void(Index)>& work) {
  while (std::ssize(helpers_) + 1 < std::min<Index>(size_, parts)) {
    try {
      helpers_.emplace_back([this] { help(); });
    } catch (const std::system_error&) {  // a container's limit on threads; fewer give the same result
      size_ = static_cast<int>(helpers_.size()) + 1;
    }
  }
  if (parts < 2 || size_ < 2) {
    for (Index part = 0; part < parts; ++part) work(part);
    return;
  }
  work_ = &work;
  unfinished_ = parts;
  unclaimed_ = parts;
  wake();
  take_parts();
  wait_until([&] { return unfinished_ == 0; });
}

void ThreadPool::help() {
  while (!ending_) {
    take_parts();
    wait_until([&] { return unclaimed_ > 0 || ending_; });
  }
}

void ThreadPool::take_parts() {
  for (Index left = unclaimed_; left > 0; left = unclaimed_) {
    if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
    (*work_)(left - 1);
    if (--unfinished_ == 0) wake();
  }
}

void ThreadPool::wait_until(const std::function<bool()>& ready) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (std::chrono::steady_clock::now() < deadline) {
    if (ready()) return;
    std::this_thread::yield();
  }
  std::unique_lock lock(mutex_);
  changed_.wait(lock, ready);
}

void ThreadPool::wake() {
  const std::lock_guard lock(mutex_);
  changed_.notify_all();
}

}  // namespace ckptcheck::reference::cpu
