#include "harness/expect/expectations.h"

namespace ckptcheck {

const ExpectationKinds& expectation_kinds() {
  static const ExpectationKinds kKinds{
      {{"continues", "run", "rtol", "atol", "also", "rules"}, expect::continues},
      {{"starts_after_step", "run"}, expect::starts_after_step},
      {{"restores", "run"}, expect::restores},
      {{"resumes_samples_of", "run"}, expect::resumes_samples_of},
      {{"leaves", "run", "and_best"}, expect::leaves},
      {{"keeps_its_save", "run"}, expect::keeps_its_save},
      {{"saves_after", "run"}, expect::saves_after},
      {{"adapts_to", "run", "unlike"}, expect::adapts_to},
      {{"survives", "run", "budget", "told"}, expect::survives},
      {{"agrees_with", "run", "rtol", "atol"}, expect::agrees_with},
      {{"refuses", "run"}, expect::fails},
      {{"fails", "run"}, expect::fails},
      {{"complains_more_than", "run"}, expect::complains},
      {{"rejects", "run"}, expect::rejects},
      {{"forwards", "run"}, expect::forwards},
      {{"same_as", "in", "only", "ignore", "rtol", "atol", "relative_l2"}, expect::same_as},
      {{"same_keys_as", "in", "only", "ignore"}, expect::same_as},
      {{"differs_from", "in", "by_more_than"}, expect::differs_from},
      {{"has_keys", "in"}, expect::has_keys},
      {{"no_keys", "in"}, expect::no_keys},
      {{"no_values", "in"}, expect::no_values},
      {{"values", "in", "rtol", "atol"}, expect::values},
      {{"status"}, expect::status},
  };
  return kKinds;
}

std::vector<Case> read_case_file(const fs::path& file, const std::string& name, const Axes& axes) {
  return read_cases({file}, name, axes, expectation_kinds());
}

}  // namespace ckptcheck
