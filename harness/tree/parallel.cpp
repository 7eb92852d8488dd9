#include "harness/tree/parallel.h"

#include <sched.h>

#include <algorithm>
#include <mutex>
#include <thread>

namespace ckptcheck {
namespace {

// Together these bound the memory of a comparison.
constexpr std::uint64_t kPieceBytes = std::uint64_t{2} << 20U;
constexpr unsigned kMostThreads = 4;

class Queue {
 public:
  Queue(const std::vector<Job>& jobs, const Meter& meter) : jobs_(jobs), meter_(meter) {
    for (const Job& job : jobs) total_ += job.bytes;
  }

  std::uint64_t total() const { return total_; }

  void serve(const std::function<void(const Piece&, Buffers&)>& work) {
    try {
      Buffers buffers;
      for (std::optional<Piece> piece; (piece = exchange(piece));) work(*piece, buffers);
    } catch (...) {
      const std::lock_guard lock(mutex_);
      if (!failure_) failure_ = std::current_exception();
    }
  }

  void rethrow() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  std::optional<Piece> exchange(const std::optional<Piece>& finished) {
    const std::lock_guard lock(mutex_);
    if (finished && meter_) {
      const Job& job = jobs_[finished->job];
      done_ += static_cast<double>(job.bytes) / static_cast<double>(job.elements) *
               static_cast<double>(finished->count);
      meter_(std::min(total_, static_cast<std::uint64_t>(done_)), total_);
    }
    for (; job_ < jobs_.size() && first_ == jobs_[job_].elements; ++job_) first_ = 0;
    if (job_ == jobs_.size() || failure_) return std::nullopt;
    const Job& job = jobs_[job_];
    const std::uint64_t most = job.whole
                                   ? job.elements
                                   : kPieceBytes / std::max<std::uint64_t>(1, job.bytes / job.elements) /
                                         kLargestBlock * kLargestBlock;
    const Piece piece{job_, first_, std::min(most, job.elements - first_)};
    first_ += piece.count;
    return piece;
  }

  const std::vector<Job>& jobs_;
  const Meter& meter_;
  std::mutex mutex_;
  std::size_t job_ = 0;
  std::uint64_t first_ = 0, total_ = 0;
  double done_ = 0;
  std::exception_ptr failure_;
};

}  // namespace

unsigned usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? std::max(1, CPU_COUNT(&cores)) : 1;
}

void for_each_piece(const std::vector<Job>& jobs, const std::function<void(const Piece&, Buffers&)>& work,
                    const Meter& meter) {
  Queue queue(jobs, meter);
  {
    const unsigned threads = queue.total() > 2 * kPieceBytes ? std::min(usable_cores(), kMostThreads) : 1;
    std::vector<std::jthread> others;
    for (unsigned i = 1; i < threads; ++i) others.emplace_back([&] { queue.serve(work); });
    queue.serve(work);
  }
  queue.rethrow();
}

}  // namespace ckptcheck
