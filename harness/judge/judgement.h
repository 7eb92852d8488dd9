#pragma once

#include <set>

#include "harness/judge/divergence.h"
#include "harness/judge/experiment.h"

// What the judge concludes. It holds facts and statuses, and explain/ puts them into words.
namespace ckptcheck {

// Why a key that differs does or does not matter, the gravest last.
enum class Disposition {
  kDeclared,
  kLaunch,
  kIncidental,
  kResharded,
  kInert,
  kEquivalent,
  kNoisy,
  kUnproven,
  kLost
};

std::string_view name_of(Disposition disposition);

struct Ruling {
  Disposition disposition;
  std::string evidence;
  bool is_listed = true;        // among the keys that a PASS says it left out
  bool is_provisional = false;  // it has not acted in the tested steps, and experiments must settle the rest
};

// By the key of a file, or by COMPONENT/KEY for one of a trace.
class Rulings {
 public:
  // Of several for one key, the gravest stands.
  void add(const std::string& key, Ruling ruling);
  void add(const Rulings& others);
  // An experiment outranks what the runs alone showed.
  void replace(const std::string& key, Ruling ruling) { all_.insert_or_assign(key, std::move(ruling)); }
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
    kOtherEvaluation,  // it `made` fewer passes than were `due`, from the lines in `detail`
    kLostLater,        // as the judgement's `late` says
    // ERROR
    kBeforeCut,
    kControlDamaged,
    // INCONCLUSIVE
    kNotReproducible,  // `causes` are the controls' differences, if traces show them
    kTooNoisy,         // as the judgement's `noise` says
    kBeyondNoise,      // the same: by too much for a PASS, and too little for a FAIL
    kNotRepeated,      // the arithmetic of `run` differs in `causes`, and that of others like it does not
    kNotFinite,
    kUnobserved,
    kUnreadFormat,
    kNeedsTolerance,
    kUnsavedSteps,  // after `step`, where only rows that are no plain losses differ
    kUnproven,      // the judgement's `suspects`
    // SKIP
    kNothingToCompare,
  };

  // Why a difference from a pin is INCONCLUSIVE, and no FAIL.
  enum class Doubt {
    kNone,
    kRounding,    // it is small, and the arithmetic is not the pin's
    kOtherDraws,  // a restored RNG advances otherwise, under another library or device
    kInexactPin,  // the pinned code's own resume lost that state
    kOtherModel,  // the rules add or drop parameters
    kUndeclared,  // the parameters differ, no rule says how, and the losses agree
    kVanished,    // today's save has no equal of a value that training moves
    kLiveOnly,    // only a variable differs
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
  std::int64_t due = 0, made = 0;
  bool is_further = false;  // independent of an earlier ground of the same rank
  Doubt doubt = Doubt::kNone;

  Status status() const;
};
using Grounds = std::vector<Ground>;

// A verified cause: with it and the others restored, the resume is exact.
struct Culprit {
  Suspects values;  // one, or the parts of a library's object
  Impact impact;
  Value about;  // the probe's notes on the first
};

// A branch of the script that is first taken after the tested steps.
struct LateEvent {
  std::string file;
  std::int64_t line = 0;
  std::int64_t step = 0;

  std::string place() const;  // "train.py:34"
};

// What `rtol = "auto"` measured.
struct Noise {
  // Distances from the control, as shares of the mean loss or of how far a tensor moves after the cut.
  struct Level {
    double noise = 0;  // of its other executions
    double gap = 0;    // of the run
  };
  struct Excess {
    std::string what;
    Level level;
    double ceiling = 0;  // that the noise is above, if that is the trouble
  };

  std::int64_t controls = 0;
  std::optional<Level> losses, state;
  Excess excess;
};

struct Judgement {
  Grounds grounds;
  Rulings rulings;
  std::set<std::string> unchanged;   // components that never changed, about which a PASS says nothing
  std::set<std::string> unobserved;  // components that the trainer did not show
  std::set<std::string> outputs;     // files that differ, but hold no state
  std::vector<RankComparison> ranks;
  bool hash_seed_matters = false;  // the trainer repeats itself only under one PYTHONHASHSEED
  std::set<std::string> copies;    // keys that differ, and are only numbers or an RNG that a checkpoint keeps
  bool is_noisy = false;           // the controls train differently, and the policy measures that
  std::optional<Noise> noise;      // unless exact evidence decided first

  // From the census and the experiments.
  std::vector<Culprit> culprits;
  Words restored;                  // the paths of all their values
  std::string remains;             // if there are none: what the experiments left open
  Impact late;                     // what a longer run showed
  std::optional<LateEvent> event;  // after which that run was cut, with its counts moved
  Suspects suspects;               // that no experiment settled
  Words unread;  // the variables that the census could not read, if a longer run was made for their sake too
  std::map<std::string, std::string> inert;  // paths whose evidence holds for other cuts too
  std::set<std::string> left_out, notes;

  Status status() const;
};

Ground unobserved_ground(std::string detail);

}  // namespace ckptcheck
