#pragma once

#include "harness/case/case.h"
#include "harness/discover/discovered.h"
#include "harness/run/plan.h"

namespace ckptcheck {

// One case of a check: a run is ended after each of these saves in turn, and resumed.
struct Cut {
  std::string name;  // "second_epoch"
  std::vector<std::int64_t> steps;
  std::string place;                  // "inside the second epoch"
  std::optional<std::int64_t> total;  // if the runs are compared before their end
  const Discovered* other = nullptr;  // if the resume is from one of the command's other checkpoints
};

struct Cuts {
  std::vector<Cut> chosen;    // the most telling first
  std::size_t of_a_kind = 0;  // so many of them stand for a kind of cut, and the others are further saves
  Words untested;             // the kinds of cut that the script's saves or the time do not allow
};

// The result may point into `discovered`.
Cuts choose_cuts(const Discovered& discovered, std::size_t most);

// The most telling cut at which a script that picks its own checkpoint has a choice.
std::int64_t cut_to_pin(const Discovered& discovered);

// Empty if the script was watched to its end, or if no chosen cut comes after two of its periods.
std::optional<Recurrence> recurrence_of(const Discovered& discovered, const Cuts& cuts);

Case case_of(const Cut& cut);

}  // namespace ckptcheck
