#include "harness/report/read_progress.h"

#include "harness/report/style.h"

namespace ckptcheck {

ReadProgress::~ReadProgress() {
  if (shown_) show_status(stream_, "");
}

Meter ReadProgress::meter(std::string activity) {
  if (!is_terminal(stream_)) return {};
  return [this, activity = std::move(activity)](std::uint64_t done, std::uint64_t total) {
    if (Clock::now() < next_ || total == 0) return;
    next_ = Clock::now() + std::chrono::milliseconds(100);
    shown_ = true;
    show_status(stream_, fmt::format("{} {:.0f}%, {} of {}", activity,
                                     100.0 * static_cast<double>(done) / static_cast<double>(total),
                                     show_bytes(done), show_bytes(total)));
  };
}

}  // namespace ckptcheck
