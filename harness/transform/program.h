#pragma once

#include "harness/transform/transform.h"

namespace ckptcheck {

// The tensors that a transform handles at once: a row for each pattern, and a column for each value of the
// index that it merges or spreads over, if there is one.
using Grid = std::vector<Tensors>;

// A transform's operations, with what each one works across.
class Program {
 public:
  // Throws a PlacedError if the operations cannot turn the sources into the targets.
  explicit Program(const Transform& transform);

  // Whether each source pattern has a target of its own, so that no key waits for another.
  bool is_pairwise() const { return pairwise_; }
  bool merges_index() const { return merges_index_; }
  bool spreads_index() const { return spreads_index_; }

  // Gives views, and reads nothing. Throws an Error if the tensors do not fit.
  Grid run(Grid grid) const;

  // Runs the operations and then their inverses in memory. Says why the source did not come back, if not.
  std::optional<std::string> why_no_round_trip(const Grid& source) const;

 private:
  enum class Across { kNothing, kPatterns, kIndex };
  struct Stage {
    const Operation* operation;
    Across across;
    std::size_t count;  // of the tensors that it makes from each; 0 if the tensor decides
  };

  std::vector<Stage> stages_;
  bool pairwise_ = true, merges_index_ = false, spreads_index_ = false;
};

}  // namespace ckptcheck
