#include "harness/record/metrics.h"

#include "harness/formats/json.h"
#include "harness/record/trace.h"

namespace ckptcheck {

std::vector<LoggedLoss> read_metrics(const fs::path& path, bool may_be_cut_short) {
  std::vector<LoggedLoss> losses;
  read_json_lines(path, may_be_cut_short, [&](const Node& line) {
    const auto step = line.find("step");
    const auto loss = line.find("loss");
    if (step && loss && !loss->value().is_null()) losses.push_back({step->integer(0), read_loss(*loss)});
  });
  return losses;
}

std::set<std::int64_t> steps_of(const std::vector<LoggedLoss>& losses) {
  std::set<std::int64_t> steps;
  for (const LoggedLoss& each : losses) steps.insert(each.step);
  return steps;
}

std::string span_of(const std::set<std::int64_t>& steps) {
  return steps.empty() ? "no step"
                       : fmt::format("{} from {} to {}", counted(std::ssize(steps), "step"), *steps.begin(),
                                     *steps.rbegin());
}

bool logs_all(const std::vector<LoggedLoss>& losses, std::int64_t first, std::int64_t last) {
  const std::set<std::int64_t> steps = steps_of(losses);
  return std::distance(steps.lower_bound(first), steps.upper_bound(last)) == last - first + 1;
}

}  // namespace ckptcheck
