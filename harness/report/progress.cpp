#include "harness/report/progress.h"

#include "harness/launch/process.h"
#include "harness/report/style.h"
#include "harness/report/terminal.h"

namespace ckptcheck {

std::string Progress::status_text() const {
  if (running_.empty()) return "";
  const std::string count = total_ > 0 ? fmt::format("[{}/{}] ", done_, total_) : "";
  return count + printable(join({running_.begin(), running_.end()}));
}

void Progress::started(const std::string& name) {
  running_.insert(name);
  show_status(status_, status_text());
}

void Progress::finished(const CaseResult& result, std::size_t total) {
  running_.erase(running_.find(result.name));
  ++done_;
  total_ = total;
  show_status(status_, "");
  if (verdicts_ != nullptr && !was_skipped(result) && interrupt_signal() == 0) {
    print(verdict_line(result, colour_), verdicts_);
    std::fflush(verdicts_);
  }
  show_status(status_, status_text());
}

}  // namespace ckptcheck
