#pragma once

#include "harness/judge/suspects.h"

// One more run, in which the probe changes live values, and what came of it: docs/verdicts.md.
namespace ckptcheck {

// A resume must agree with its control for this long before a value that never moves counts as silent.
inline constexpr std::int64_t kStepsForFixed = 1200;

struct Experiment {
  enum class Kind {
    kSurvey,   // the control as it is, to see which reads of `paths` have yet to run
    kPerturb,  // the control, with `paths` far from their values
    kNudge,    // the same, but near them
    kResume,  // the resume, with the control's values of `paths`; with none, it lists what differs at the cut
    kEvents,  // the control, to find the branches that come later; with a head start, it lists what that
              // changed
  };
  // What is added to these counts after the very first update, and the steps that this stands for.
  struct HeadStart {
    std::map<std::string, std::int64_t> counts;
    std::int64_t steps = 0;
  };

  Kind kind;
  Words paths;
  // The rest is for a resume, and holds for its control too.
  std::int64_t total = 0;                       // 0 for the case's own
  std::map<std::string, std::int64_t> advance;  // added to these counts one update after the cut
  std::int64_t skipped = 0;                     // the steps that this stands for
  int repeat = 0;                               // how often the same has been made before
  HeadStart head_start;

  bool has_the_cases_runs() const { return total == 0 && advance.empty() && head_start.steps == 0; }
};

enum class Effect { kNone, kTraining, kStopping, kEvaluation, kFiles, kCrash, kUnclear };

// How a run differs from its control, apart from the numbers that a checkpoint merely keeps.
struct Impact {
  Effect effect = Effect::kNone;
  std::int64_t step = 0;              // at which it shows
  std::string detail;                 // the file, or how it stopped or crashed
  bool begins_in_arithmetic = false;  // so another choice of kernels could have made it

  bool is_shown() const { return effect != Effect::kNone && effect < Effect::kCrash; }
};

struct ExperimentResult {
  Impact impact;
  Words copies;                  // the keys of such numbers that differ
  std::int64_t reach = 0;        // the steps that were compared
  bool is_over = false;          // the control stopped by itself before its total
  std::int64_t affordable = 0;   // the most steps that a further experiment may have
  std::optional<Suspects> live;  // what differs at its end, or at the cut if that was asked for
  Value notes;                   // the probe's

  // These two are from the experiment that lists the state at the cuts.
  // What every resume carried over, of the values that noise or an earlier loss may have changed.
  Words carried_over() const { return Node(notes, "the probe's notes").texts_at("carried_over"); }
  // What differs only after the first cut, and so may follow from a loss there.
  Words at_later_cuts() const { return Node(notes, "the probe's notes").texts_at("at_later_cuts"); }
};

// Where the judge's experiments are made, or read back from a kept folder.
struct Laboratory {
  // Null once the budget has ended. The result stays where it is.
  std::function<const ExperimentResult*(const Experiment&)> run;
  bool can_set_total = false;
  std::int64_t period = 0;    // of the saves and the epochs, if this case is also to be cut after late events
  bool may_be_noisy = false;  // rtol is "auto", whether or not the controls have differed
  bool expects_noise = false;  // and the experiments measure it
  // From other cases with the same options: the evidence for each path that is inert, and verified causes.
  std::map<std::string, std::string> inert;
  std::vector<Words> causes;
};

}  // namespace ckptcheck
