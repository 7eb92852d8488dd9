#pragma once

#include "harness/judge/divergence.h"

// What the judge concludes. It holds facts and statuses, and explain/ puts them into words.
namespace ckptcheck {

// Why a key that differs does or does not matter, the gravest last.
enum class Disposition { kDeclared, kLaunch, kIncidental, kResharded, kInert, kEquivalent, kNoisy, kLost };

std::string_view name_of(Disposition disposition);

struct Ruling {
  Disposition disposition;
  std::string evidence;
  bool is_listed = true;  // among the keys that a PASS says it left out
};

// By the key of a file, or by COMPONENT/KEY for one of a trace.
class Rulings {
 public:
  // Of several for one key, the gravest stands.
  void add(const std::string& key, Ruling ruling);
  void add(const Rulings& others);
  const std::map<std::string, Ruling>& all() const { return all_; }

 private:
  std::map<std::string, Ruling> all_;
};

// One rank of some runs end to end, against the control's. It points into their records.
struct RankComparison {
  std::size_t rank = 0;
  History actual, expected;
  Divergences exact;  // all that differs in its bits and may matter, whatever the tolerance
  Divergences found;  // under the tolerance
  Rulings excused;

  // These are known once the control has been repeated.
  Divergences noise;                // between the controls, under the tolerance
  std::set<std::string> unsettled;  // the labels that differ between them, in any bit, before the end
  std::set<std::string> unsettled_at_end;
  bool training_varies = false;
};

// One reason why the runs do not pass.
struct Ground {
  enum class Kind {
    // FAIL
    kWrongUpdates,      // `due` were to be made
    kWrongLoggedSteps,  // `detail` is what the control logged
    kRetrains,
    kNotRestored,  // `lost`
    kDiverged,  // `causes` are the first differences after the cut, and `lost` what the run started without
    kLossDiverged,
    kEndsOtherwise,  // only the last checkpoint's tensors show it
    kFileDiffers,
    kCounterRestarted,  // in `file`, although training differs too
    kFileDamaged,
    kNotSaved,
    // ERROR
    kBeforeCut,
    kControlDamaged,
    // INCONCLUSIVE
    kNotReproducible,  // `causes` are the controls' differences, if traces show them
    kNotFinite,
    kUnobserved,
    kUnreadFormat,
    kNeedsTolerance,
    kUnsavedSteps,  // after `step`, where only rows that are no plain losses differ
    // SKIP
    kNothingToCompare,
  };

  Kind kind;
  std::size_t run = 0;  // in the trial's runs
  std::optional<std::size_t> rank;
  std::int64_t step = 0;
  std::string detail;
  Divergences lost, causes;
  Differences differences;
  std::string file;  // empty for the last checkpoint
  Component component = Component::kOther;
  std::int64_t due = 0;
  bool is_further = false;  // independent of an earlier ground of the same rank

  Status status() const;
};
using Grounds = std::vector<Ground>;

struct Judgement {
  Grounds grounds;
  Rulings rulings;
  std::set<std::string> unchanged;   // components that never changed, about which a PASS says nothing
  std::set<std::string> unobserved;  // components that the trainer did not show
  std::set<std::string> outputs;     // files that differ, but hold no state
  std::vector<RankComparison> ranks;
  bool hash_seed_matters = false;  // the trainer repeats itself only under one PYTHONHASHSEED

  Status status() const;
};

Ground unobserved_ground(std::string detail);

}  // namespace ckptcheck
