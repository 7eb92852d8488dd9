#pragma once

#include "harness/discover/trials.h"

// What the runs of a discovery show about a resume, when they are held against each other.
namespace ckptcheck {

// Whether two fresh runs trained alike, although they were given different seeds.
bool seeds_itself(const RunResult& some, const RunResult& other);

// Whether a number that only grows in a fresh run begins higher in this one, and no higher than at the cut.
bool counts_on(const Sightings& resumed, const Sightings& fresh, std::int64_t cut);
// Whether one begins just where it should, and none is off by one.
bool counts_on_exactly(const Sightings& resumed, const Sightings& fresh, std::int64_t cut);

bool loads_optimizer(const RunResult& resumed, const RunResult& fresh);

// How many of the values at the parent's end the resumed run starts without.
struct LostValues {
  std::size_t weights = 0;
  std::size_t optimizer = 0;

  std::size_t all() const { return weights + optimizer; }
};
LostValues values_lost(const RunResult& resumed, const RunResult& parent);

// `run` is null until the run is over.
bool has_read(const Sightings& seen, const RunResult* run, const fs::path& save);

// Whether it is saved along with the original, and ends with the same contents.
bool is_a_copy(const Series& series, const Series& original, const Observed& observed);

}  // namespace ckptcheck
