#pragma once

#include <map>

#include "harness/record/metrics/logs.h"
#include "harness/tree/finding.h"

// What a run's checkpoints and logs show, as plain data. The rules in restarts.h judge nothing else.
namespace ckptcheck::audit {

// What the framework promises of a count: that it is the global step always, or unless the script skips one.
enum class Pace { kUnknown, kUsual, kExact };

// The number of updates of an optimizer, a scheduler or an EMA.
struct Counter {
  Component component = Component::kOptimizer;
  std::int64_t count = 0;  // of an optimizer: the highest of any parameter
  double moments = 0;      // of an optimizer: the sum of their squares
  Pace pace = Pace::kUnknown;
  std::size_t parameters = 0;         // that have any state
  std::size_t behind = 0;             // of those, with a lower count
  double total = 0;                   // of the counts of all of them
  std::string settings;               // of a scheduler: differs if it is of another kind
  std::optional<std::int64_t> calls;  // of a scheduler: how often Lightning has stepped it
  bool is_lambda = false;             // a scheduler that a script can rebuild with an offset

  bool is_count_of_most() const { return 2 * behind < parameters || behind == 0; }  // of its parameters
};

struct LossScaler {
  double scale = 0;  // 0 if it was not saved
  double growth_interval = 2000;
};

// How far an RNG has come since it was seeded.
struct Draws {
  std::uint64_t seed, count;
};

enum class Better { kUnknown, kLower, kHigher };

struct BestScore {
  std::optional<double> value;  // empty until there is one
  Better better = Better::kUnknown;
  bool is_stated = false;  // by a setting, and not only by the score's name
};

// One checkpoint. The maps are by key.
struct Snapshot {
  std::string name;  // for messages
  std::optional<std::int64_t> step;
  std::optional<double> epoch;
  std::map<std::string, Counter> counters;
  std::optional<LossScaler> scaler;
  std::optional<double> learning_rate, initial_learning_rate;
  std::map<std::string, std::string> generators;  // a hash of each RNG's state
  std::map<std::string, Draws> draws;             // of those RNGs whose state shows it
  std::map<std::string, std::int64_t> positions;  // in the data
  std::map<std::string, BestScore> best_scores;
  std::string weights;  // their hash
  bool has_half_precision = false;
  bool has_derived_epoch = false;  // a resume computes it from the step and the length of the data
  std::string path, series;
  double modified = 0;
  bool follows_a_restart = false;      // something shows that the run was started again since the one before
  bool is_of_another_attempt = false;  // its log has other losses for the steps of the one before
  bool may_be_unrelated = false;       // to the one before
};

struct Log {
  std::string name;
  std::vector<LoggedLoss> rows;  // as they were written
};

struct History {
  std::vector<Snapshot> snapshots;  // the oldest first, and one for each step
  std::vector<Log> logs;
  std::vector<LoggedLoss> learning_rates;  // as they were logged
};

// How far the run had come at each snapshot.
struct Clock {
  enum class Unit { kStep, kEpoch, kSave };

  Unit unit;
  std::vector<double> times;  // rising
};

Clock clock_of(const History& history);

// How many of the steps between two snapshots a loss scaler can have skipped. `before` is null for the start.
double skippable_steps(const Snapshot* before, const Snapshot& after, double steps);

bool nearly_equal(double a, double b);

// What a rule saw between two snapshots.
struct Sign {
  std::string code;
  Component component;
  std::optional<std::size_t> before;  // empty if it happened before the first
  std::optional<std::size_t> after;   // empty if it happened after the last
  std::string seen;                   // continues "Between A and B, "
  std::string doubt;                  // the innocent explanation that remains; empty for a FAIL
  std::string key;
  bool needs_only_a_restart = false;  // the doubt goes once a restart is known to lie there
};

using Signs = std::vector<Sign>;

}  // namespace ckptcheck::audit
