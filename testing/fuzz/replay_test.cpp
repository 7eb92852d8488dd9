#include <gtest/gtest.h>

#include "testing/fuzz/targets.h"
#include "testing/scratch.h"

namespace ckptcheck {
namespace {

class Replay : public testing::TestWithParam<FuzzTarget> {};

TEST_P(Replay, TheSeedsAndTheCorpusCauseNoFault) {
  const FuzzTarget& target = GetParam();
  const Scratch scratch;
  std::size_t accepted = 0;
  for (const std::string& seed : target.seeds()) accepted += target.accepts(scratch.path(), seed) ? 1 : 0;
  EXPECT_GT(accepted, 0) << "fuzzing would start far from any valid file";

  const fs::path corpus = source_path("testing/fuzz/corpus") / target.name;
  const std::vector<fs::path> inputs = files_under(corpus);
  EXPECT_FALSE(inputs.empty());
  for (const fs::path& input : inputs)
    EXPECT_NO_THROW(target.accepts(scratch.path(), read_file(corpus / input))) << input;
}

INSTANTIATE_TEST_SUITE_P(Fuzz, Replay, testing::ValuesIn(fuzz_targets().begin(), fuzz_targets().end()),
                         [](const auto& each) { return std::string(each.param.name); });

}  // namespace
}  // namespace ckptcheck
