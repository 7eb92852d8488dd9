#include "reference_impl/train/settings.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "reference_impl/model/config.h"

namespace ckptcheck::reference {
namespace {

double fraction(const Node& node) {
  if (static_cast<float>(node.number(0, 1)) == 1) node.fail("must be below 1");
  return node.number();
}

}  // namespace

double Settings::rate_at(std::int64_t position) const {
  if (position < warmup) return lr * static_cast<double>(position + 1) / static_cast<double>(warmup);
  if (schedule == "constant") return lr;
  const auto length = static_cast<double>(std::max<std::int64_t>(1, total - warmup));
  const double progress = std::min(1.0, static_cast<double>(position - warmup) / length);
  return lr * 0.5 * (1 + std::cos(std::numbers::pi * progress));
}

Value to_value(const Settings& settings) {
  Value json;
  for_each_setting(settings,
                   [&](const char* name, const auto& value, const char* /*help*/) { json[name] = value; });
  return json;
}

Settings read_settings(const Node& json) {
  constexpr double kLargest = 1e9;
  return {.total = json.at("total").integer(0, kMostSteps),
          .lr = json.at("lr").number(0, kLargest),
          .beta1 = fraction(json.at("beta1")),
          .beta2 = fraction(json.at("beta2")),
          .eps = json.at("eps").number(0, kLargest),
          .weight_decay = json.at("weight_decay").number(0, kLargest),
          .schedule = json.at("schedule").one_of({"constant", "cosine"}),
          .warmup = json.at("warmup").integer(0, kMostSteps),
          .clip = json.at("clip").number(0, kLargest),
          .dropout = fraction(json.at("dropout")),
          .batch_size = json.at("batch_size").integer(1, kLargestSize),
          .seq_len = json.at("seq_len").integer(1, kLargestSize)};
}

}  // namespace ckptcheck::reference
