#pragma once

#include "harness/audit/activity.h"
#include "harness/audit/facts.h"

namespace ckptcheck::audit {

enum class Condition {
  kComplete,
  kWeightsOnly,
  kExport,  // such as a best.pt that has some training state, but less than the numbered ones
  kIncomplete,
  kDamaged,
  kNotFinite,
  kUnread,        // in a format that we do not read
  kBeingWritten,  // or being removed
  kTemporary,     // it still has the name that it was written under
  kGone,
};

// How much of a checkpoint has been read: nothing, its keys, or every byte.
enum class Depth { kNone, kKeys, kAll };

// One checkpoint of an audit.
struct Row {
  Save save;
  Listing listing;
  std::string name;  // its path from the folder that is audited
  Depth depth = Depth::kNone;
  Condition condition = Condition::kComplete;
  std::optional<Facts> facts;  // if it could be opened
  Findings findings;
  Words notes;
  std::optional<std::int64_t> step;  // for display: saved, or else from its name or its optimizer

  bool is_unsettled() const { return condition >= Condition::kBeingWritten; }
  bool is_faulty() const { return condition >= Condition::kIncomplete && condition <= Condition::kNotFinite; }
  Status status() const { return is_unsettled() ? Status::kSkip : status_of(findings); }
};

using Rows = std::vector<Row*>;

}  // namespace ckptcheck::audit
