#pragma once

#include "harness/audit/audit.h"

namespace ckptcheck::audit {

// Reads a run's checkpoints as they are needed, each at most once to each depth.
class Selector {
 public:
  explicit Selector(Progress progress)
      : progress_(std::move(progress)), being_written_(files_open_for_writing()) {}

  void read(Row& row, Depth depth, const std::string& count = "");

  // Whether these are checkpoints, and not a dataset, a cache or predictions.
  bool holds_checkpoints(const Rows& series);

  // `series` is in the order of its names, and is left in the order of training.
  void put_in_order(Rows& series);

  // Reads all of one checkpoint, and holds it against its siblings.
  void settle(const std::vector<Rows>& run, const Rows& series, std::size_t index);

  // The latest that is complete, or null.
  const Row* choose(std::vector<Rows>& series);

 private:
  Findings missing_in(const Rows& series, std::size_t index);
  Findings missing_model(const std::vector<Rows>& run, const Rows& series, std::size_t index);

  Progress progress_;
  std::set<fs::path> being_written_;
  std::set<const Row*> settled_;
};

}  // namespace ckptcheck::audit
