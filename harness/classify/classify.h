#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/classify/rules.h"
#include "harness/tree/finding.h"
#include "harness/tree/load_report.h"

namespace ckptcheck {

enum class Category {
  kDirectLoad,
  kReversibleTransform,
  kSameShapeRename,
  kTrainingOnlyInitialization,
  kUnsupportedMissingTarget,
  kAliasOrNonPersistent,
  kInferenceOnlyExclusion,
  kUnsupportedArchitecturalMismatch,
};

std::string_view name_of(Category category);

struct Entry {
  std::string key;
  Category category;
  Words transforms;  // the names of those that match the key
  Words sources;     // of a loaded key, if the load was derived from two trees

  bool is_source() const { return category >= Category::kInferenceOnlyExclusion; }
};

// Key coverage, as docs/checkpoints.md defines it.
struct Classification {
  std::vector<Entry> entries;  // the target keys, sorted, and then the unexpected source keys, sorted
  Findings findings;
  std::optional<std::string> not_loaded;  // why there was nothing to classify

  // Only if the load was derived from two trees.
  Words unused_rules;
  std::string suggested_rules;
  Words notes;

  Status status() const;
  std::string_view status_name() const;  // NOT_LOADED is a kind of INCONCLUSIVE
};

Classification classify(const std::optional<LoadReport>& report, const Rules& rules);

std::optional<Finding> irreversible_finding(const std::vector<Trouble>& troubles);

// The fields of the JSON report: docs/checkpoints.md.
Value to_value(const Classification& classification);

}  // namespace ckptcheck
