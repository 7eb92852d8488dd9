#include "harness/compare/compare.h"

#include <gmock/gmock.h>

#include <bit>
#include <limits>

#include "harness/compare/component.h"

namespace ckptcheck {
namespace {

using testing::HasSubstr;

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();

Tree floats(const std::vector<float>& values) {
  return {{"t", Tensor::from_floats({std::ssize(values)}, values)}};
}

TEST(Compare, BitwiseTellsSignedZerosAndNanPayloadsApart) {
  EXPECT_TRUE(compare(floats({kNan, -0.0F}), floats({kNan, -0.0F})).empty());
  EXPECT_EQ(compare(floats({0.0F}), floats({-0.0F})).size(), 1);
  EXPECT_EQ(compare(floats({kNan}), floats({std::bit_cast<float>(0x7fc00001)})).size(), 1);
}

TEST(Compare, FindsOneBitBeyondTheFirstChunk) {
  std::vector<float> values(kChunkBytes / 2, 1.0F);
  const Tree expected = floats(values);
  values[400000] = std::nextafter(1.0F, 2.0F);
  EXPECT_THAT(summarise(compare(floats(values), expected)),
              HasSubstr("differs in 1 of 524288 values, by up to 1.19e-07; [400000]"));
}

TEST(Compare, NanAndInfinityNeverSlipThroughATolerance) {
  for (const Tolerance& tolerance :
       {Tolerance{.rtol = 1e30}, Tolerance{.atol = 1e30}, Tolerance{.relative_l2 = 1e30}}) {
    EXPECT_EQ(compare(floats({kNan}), floats({1}), tolerance).size(), 1);
    EXPECT_EQ(compare(floats({kNan}), floats({kNan}), tolerance).size(), 1);
    EXPECT_EQ(compare(floats({1}), floats({kInfinity}), tolerance).size(), 1);
    EXPECT_TRUE(compare(floats({kInfinity, 2}), floats({kInfinity, 1}), tolerance).empty());
  }
}

TEST(Compare, TolerancesAreMeasuredAgainstTheExpectedSide) {
  EXPECT_TRUE(compare(floats({1}), floats({2}), {.rtol = 0.5}).empty());
  EXPECT_FALSE(compare(floats({2}), floats({1}), {.rtol = 0.5}).empty());
  EXPECT_TRUE(compare(floats({3, 4.5}), floats({3, 4}), {.relative_l2 = 0.11}).empty());
  EXPECT_THAT(summarise(compare(floats({3, 4.5}), floats({3, 4}), {.relative_l2 = 0.09})),
              HasSubstr("L2 error of 0.1,"));
  EXPECT_FALSE(compare(floats({1e-30F}), floats({0}), {.relative_l2 = 1e9}).empty());
}

TEST(Compare, WholeNumbersAreExactUnderAnyTolerance) {
  const auto counter = [](std::int64_t value) {
    return Tree{{"s", Value(value)}, {"t", Tensor::from_integers({}, {&value, 1})}};
  };
  EXPECT_EQ(compare(counter(1000), counter(1001), {.rtol = 0.5}).size(), 2);
}

TEST(Compare, ReportsKeysShapesAndKinds) {
  const std::vector<float> six(6);
  const Tree actual{{"extra", Value(1)}, {"kind", Value(1)}, {"shape", Tensor::from_floats({2, 3}, six)}};
  const Tree expected{{"gone", Value(1)},
                      {"kind", Tensor::from_floats({6}, six)},
                      {"shape", Tensor::from_floats({3, 2}, six)}};
  Words texts;
  for (const Difference& each : compare(actual, expected)) texts.push_back(each.text());
  EXPECT_THAT(
      texts, testing::ElementsAre("extra is unexpected (1)", "gone is missing", "kind is 1 instead of F32[6]",
                                  "shape is F32[2, 3] instead of F32[3, 2]"));
}

TEST(Component, IsGuessedFromWholeWords) {
  EXPECT_EQ(component_of_key("optimizer.safetensors/step/model.norm.weight"), Component::kOptimizer);
  EXPECT_EQ(component_of_key("model.safetensors/schema.weight"), Component::kWeights);
  EXPECT_EQ(component_of_key("training_state.json/rng/counter"), Component::kRng);
  EXPECT_EQ(component_of_key("metadata/owner"), Component::kOther);
}

}  // namespace
}  // namespace ckptcheck
