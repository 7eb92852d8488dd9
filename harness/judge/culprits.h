#pragma once

#include "harness/judge/judgement.h"

// Finding the smallest set of values whose restoration makes a resume exact.
namespace ckptcheck {

struct Search {
  Experiment resume{Experiment::Kind::kResume};  // which differs; its paths stay restored
  Impact impact;                                 // how it differs
  Words copies;                                  // keys of files that must agree too
  std::set<Component> likely;                    // the components that the traces point at
  Words suspects;                                // paths that still differ at the end
};

struct Found {
  std::vector<Culprit> culprits;            // empty if no set was found
  Words paths;                              // theirs, and those that the search began with
  const ExperimentResult* exact = nullptr;  // with those restored
  std::string remains;                      // if there is none: what the experiments showed
};

Found find_culprits(const Search& search, const Laboratory& laboratory, const Policy& policy,
                    const Value& versions);

}  // namespace ckptcheck
