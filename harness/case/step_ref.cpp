#include "harness/case/step_ref.h"

#include <algorithm>
#include <cstdlib>

namespace ckptcheck {

StepRef::StepRef(const Node& node) : place_(node.place()) {
  if (node.value().as<std::string>() == nullptr) {
    offset_ = node.integer(0);
    return;
  }
  std::string text = node.text();
  std::erase(text, ' ');
  if (!text.empty() && text.find_first_not_of("0123456789") == std::string::npos)
    node.fail(fmt::format("\"{}\" is text; write a step's number without quotes", node.text()));
  const std::size_t sign = text.find_first_of("+-");
  landmark_ = text.substr(0, sign);
  const Words landmarks{"mid_epoch", "epoch_end", "last", "crash_point"};
  if (!contains(landmarks, landmark_)) {
    node.fail(fmt::format("\"{}\" is neither a number nor a landmark; {}", node.text(),
                          suggest(landmark_, landmarks)));
  }
  if (sign == std::string::npos) return;
  const std::string digits = text.substr(sign + 1);
  if (digits.empty() || digits.size() > 9 || digits.find_first_not_of("0123456789") != std::string::npos) {
    node.fail("only a whole number can be added or subtracted, as in \"last - 1\"");
  }
  offset_ = std::stoll(text.substr(sign));
}

std::string StepRef::text() const {
  if (is_number()) return std::to_string(offset_);
  return offset_ == 0 ? landmark_
                      : fmt::format("{} {} {}", landmark_, offset_ < 0 ? '-' : '+', std::abs(offset_));
}

std::optional<std::int64_t> StepRef::resolve(std::int64_t total, std::optional<std::int64_t> steps_per_epoch,
                                             bool can_stop) const {
  if (landmark_.empty()) return offset_;
  if (landmark_ == "last") return total + offset_;
  // The step after 9 has another digit, which a trainer that sorts names as text gets wrong.
  constexpr std::int64_t kLastDigit = 9;
  if (landmark_ == "crash_point")
    return std::max<std::int64_t>(std::min(can_stop ? kLastDigit : 1, total - 2) + offset_,
                                  1 + std::max<std::int64_t>(offset_, 0));
  if (!steps_per_epoch) return std::nullopt;
  const std::int64_t epoch = *steps_per_epoch;
  if (landmark_ == "epoch_end") return epoch + offset_;
  if (epoch < 2) return std::nullopt;
  // The second epoch if there is room, since a loader that forgets its epoch looks right in the first.
  return (epoch + epoch / 2 < total ? epoch : 0) + epoch / 2 + offset_;
}

}  // namespace ckptcheck
