#pragma once

#include "harness/judge/culprits.h"

// Looking for what a difference does after the tested steps, by running longer and by moving counts forward.
namespace ckptcheck {

// A step at which a growing count meets a number that the script compares it with.
struct Threshold {
  std::string place;  // "FILE:LINE", or the path of a library's count
  std::int64_t at = 0;
  bool is_guess = false;     // the count could not be evaluated, and is taken for the step
  bool is_a_length = false;  // of a container, which cannot be moved forward
  bool was_crossed = false;
};

struct LateEffects {
  std::optional<Search> lost;  // if the runs came to differ
  std::int64_t reach = 0;      // the steps that agree
  bool is_over = false;        // the control stopped by itself within them
  std::set<std::string> open;  // the paths that still differ there
  bool has_spread = false;     // other values that change in training have come to differ there
  std::vector<Threshold> thresholds;
  std::string obstacle;              // why it did not get further
  std::optional<Impact> crash;       // of a longer resume that no experiment had changed
  std::optional<Impact> unrepeated;  // what one such resume showed, and the same one made again did not

  bool is_far() const;
};

struct LateSearch {
  const Suspects& suspects;
  const ExperimentResult& survey;
  std::int64_t total = 0;
  std::int64_t cut = 0;
  Words restored;           // the causes of an earlier difference
  Words known;              // all paths that differed in the tested steps, excused or not
  bool has_unread = false;  // the census could not read everything, so more may differ than it shows
};

LateEffects find_late_effects(const LateSearch& search, const Laboratory& laboratory);

// What the survey says of one path, under that key.
Words surveyed(const ExperimentResult& survey, const std::string& path, std::string_view key);

}  // namespace ckptcheck
