#include "harness/record/record.h"

#include <re2/re2.h>

namespace ckptcheck {

Label Contents::label(std::string_view key) const {
  const auto found = labels.find(key);
  return found != labels.end() ? found->second : Label{};
}

const Value* Contents::scalar(std::string_view key) const {
  const auto found = tree.find(key);
  return found != tree.end() ? std::get_if<Value>(&found->second) : nullptr;
}

std::vector<const Trace*> Record::ranks() const {
  std::vector<const Trace*> all;
  if (trace) all.push_back(&*trace);
  for (const Trace& each : other_ranks) all.push_back(&each);
  return all;
}

bool Record::counted_as_many_as_remained() const {
  return counted_steps && std::abs(*counted_steps - steps()) <= uncertain_steps;
}

std::optional<std::int64_t> Record::steps_after_writing(const std::string& path) const {
  if (!counted_steps || censuses.empty()) return std::nullopt;
  std::optional<std::int64_t> last;
  for (const Node& write : Node(censuses.front()->notes, "the probe's notes").fields_at("steps_at_writes")) {
    if (is_inside(write.key(), path)) last = std::max(write.integer(0), last.value_or(0));
  }
  return last ? std::optional(*counted_steps - *last) : std::nullopt;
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
  return last < first || std::distance(steps.lower_bound(first), steps.upper_bound(last)) == last - first + 1;
}

std::string family_of(std::string_view path) {
  static const RE2 kHexadecimalId(R"((^|[^[:alnum:]])[0-9a-f]{4,}($|[^[:alnum:]]))");
  static const RE2 kNumber("[0-9]+");
  std::string family(path);
  // Two ids may share the letter between them.
  while (RE2::GlobalReplace(&family, kHexadecimalId, R"(\1#\2)") > 0) continue;
  RE2::GlobalReplace(&family, kNumber, "#");
  return family;
}

}  // namespace ckptcheck
