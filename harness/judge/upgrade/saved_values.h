#pragma once

#include "harness/judge/upgrade/migration.h"
#include "harness/judge/upgrade/upgrade.h"

// The values in a run's last save. A trace has only hashes, which can be neither transformed nor close.
namespace ckptcheck {

// Its last checkpoint, and under their paths those of the `others` that it has.
Contents saved_files(const Record& run, const std::set<std::string>& others);

// Finds the tensor that a trace shows as "float32[3, 4] 0123456789abcdef", whatever key a file gives it.
class TensorsByHash {
 public:
  explicit TensorsByHash(const Tree& files);

  // Empty unless the files have those bytes.
  std::optional<Tensor> find(const Value& shown) const;
  Words keys_of(const Value& shown) const;

 private:
  std::multimap<std::string, std::pair<std::string, Tensor>, std::less<>> by_hash_;
};

// Of such a text, if it is one.
std::optional<Shape> shape_shown(const Value& shown);

// The names of the weights and the buffers.
Parameters parameters_of(const Trace& trace);

// The same files, where each tensor that the probe saw has the trace's label, as in
// "optimizer/fc.weight/exp_avg". A refactor changes the index under which an optimizer saves it.
struct SavedValues {
  Tree tree;
  std::optional<std::int64_t> step;  // in the save's name
  std::optional<std::string> damage;
  std::optional<std::int64_t> updates;  // that the run had made before the save
};
SavedValues saved_values(const Record& run, const std::set<std::string>& others);

bool is_float(const Leaf& leaf);
// Whether a number, as it is shown, has too many digits to be a setting or to equal another by chance.
bool is_a_measurement(const std::string& shown);

// The L2 distance, in which a NaN equals itself. Empty unless both are numbers or tensors of one shape.
std::optional<double> distance(const Leaf& actual, const Leaf& expected);

}  // namespace ckptcheck
