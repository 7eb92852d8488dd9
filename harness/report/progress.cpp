#include "harness/report/progress.h"

#include "harness/launch/process.h"
#include "harness/report/style.h"
#include "harness/report/terminal.h"

namespace ckptcheck {

Progress::Progress(std::FILE* verdicts, std::FILE* status, bool colour)
    : Progress(verdicts, status,
               [colour](const CaseResult& result) { return verdict_line(result, colour); }) {}

SuiteListener Progress::listener() {
  return {[this](const std::string& name) { started(name); },
          [this](const std::string& name, const std::string& what) { experiments(name, what); },
          [this](const CaseResult& result, std::size_t total) { finished(result, total); }};
}

std::string Progress::status_text() const {
  if (running_.empty()) return "";
  const std::string count = total_ > 0 ? fmt::format("[{}/{}] ", done_, total_) : "";
  Words names;
  for (const std::string& name : running_)
    names.push_back(
        experiments_.contains(name) ? fmt::format("{} (experiment: {})", name, experiments_.at(name)) : name);
  return count + printable(join(names));
}

void Progress::started(const std::string& name) {
  running_.insert(name);
  show_status(status_, status_text());
}

void Progress::experiments(const std::string& name, const std::string& what) {
  experiments_[name] = what;
  show_status(status_, status_text());
}

void Progress::finished(const CaseResult& result, std::size_t total) {
  running_.erase(running_.find(result.name));
  experiments_.erase(result.name);
  ++done_;
  total_ = total;
  show_status(status_, "");
  if (verdicts_ != nullptr && !was_skipped(result) && interrupt_signal() == 0) {
    print(line_of_(result), verdicts_);
    std::fflush(verdicts_);
  }
  show_status(status_, status_text());
}

}  // namespace ckptcheck
