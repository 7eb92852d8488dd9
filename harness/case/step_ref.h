#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "harness/tree/node.h"

namespace ckptcheck {

// A step as a case names it: a number, or a landmark of the trainer's run with an offset ("epoch_end + 1").
class StepRef {
 public:
  explicit StepRef(const Node& node);

  // Empty if the landmark needs the length of an epoch and that is not known.
  std::optional<std::int64_t> resolve(std::int64_t total, std::optional<std::int64_t> steps_per_epoch,
                                      bool can_stop = true) const;

  bool is_number() const { return landmark_.empty(); }
  const std::string& landmark() const { return landmark_; }
  std::string text() const;  // "7", "epoch_end + 1"
  const Place& place() const { return place_; }

 private:
  Place place_;
  std::string landmark_;
  std::int64_t offset_ = 0;
};

}  // namespace ckptcheck
