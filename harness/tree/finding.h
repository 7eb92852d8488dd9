#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "harness/tree/error.h"
#include "harness/tree/text.h"
#include "harness/tree/value.h"

namespace ckptcheck {

// In order of precedence: several verdicts together have the first status that any of them has.
enum class Status { kFail, kError, kInconclusive, kPass, kSkip };

std::string_view name_of(Status status);
int exit_code(Status status);

// A part of a training run's state, in the order in which lost parts are reported.
enum class Component {
  kKeys,
  kStep,
  kWeights,
  kBuffers,
  kOptimizer,
  kSchedule,
  kRng,
  kData,
  kScaler,
  kEma,
  kGradients,
  kOther,
};

std::string_view name_of(Component component);
std::optional<Component> component_named(std::string_view name);
Words component_names();

// One reason why a case does not pass.
struct Finding {
  Status status = Status::kFail;
  std::string code;     // stable, for programs
  std::string message;  // what was seen
  std::string why;      // why it matters
  std::string remedy;
  Value facts = Value::Table{};
  std::optional<std::int64_t> step;
  std::optional<std::string> key;
  std::optional<Component> component;
  std::optional<std::int64_t> rank;  // in a run of several
  Place place;                       // of the run or expectation in its case file
  bool is_symptom = false;           // of another finding of the same case
  bool is_verified = false;          // an experiment that restored this state made the resume exact
  std::string remains;               // if none did: what the experiments showed
  Place source;                      // in the user's code, where that state is changed or made
};

using Findings = std::vector<Finding>;

// PASS if there are none.
Status status_of(const Findings& findings);

Value to_value(const Finding& finding);
Value to_value(const Findings& findings);

}  // namespace ckptcheck
