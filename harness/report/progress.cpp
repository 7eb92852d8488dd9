#include "harness/report/progress.h"

#include <unistd.h>

#include <cstdlib>

#include "harness/launch/process.h"
#include "harness/report/terminal.h"

namespace ckptcheck {

bool is_terminal(std::FILE* stream) {
  const char* kind = std::getenv("TERM");
  return isatty(fileno(stream)) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

std::string Progress::status_text() const {
  if (running_.empty()) return "";
  const std::string count = total_ > 0 ? fmt::format("[{}/{}] ", done_, total_) : "";
  return count + printable(join({running_.begin(), running_.end()}));
}

void Progress::show_status(const std::string& text) const {
  // Wrapping is off meanwhile, so that a long line can still be erased.
  if (is_terminal(status_)) std::fputs(fmt::format("\r\033[K\033[?7l{}\033[?7h", text).c_str(), status_);
  std::fflush(status_);
}

void Progress::started(const std::string& name) {
  running_.insert(name);
  show_status(status_text());
}

void Progress::finished(const CaseResult& result, std::size_t total) {
  running_.erase(running_.find(result.name));
  ++done_;
  total_ = total;
  show_status("");
  if (verdicts_ != nullptr && interrupt_signal() == 0) {
    std::fputs(verdict_line(result, colour_).c_str(), verdicts_);
    std::fflush(verdicts_);
  }
  show_status(status_text());
}

}  // namespace ckptcheck
