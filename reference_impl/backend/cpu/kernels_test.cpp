#include "reference_impl/backend/cpu/kernels.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <functional>
#include <random>

#include "reference_impl/backend/formulas.h"

namespace ckptcheck::reference {
namespace {

using Vector = std::vector<float>;
using cpu::execute;

class Gradients : public testing::Test {
 protected:
  Vector random(std::size_t count) {
    Vector values(count);
    for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(engine_);
    return values;
  }

  // Checks `gradient` against central differences of sum(forward() * d_out), for every element of `input`.
  static void check(Vector& input, const Vector& gradient, const Vector& d_out,
                    const std::function<Vector()>& forward) {
    constexpr float kNudge = 1.0F / 128;
    const auto objective = [&] {
      const Vector out = forward();
      double sum = 0;
      for (std::size_t i = 0; i < out.size(); ++i) sum += static_cast<double>(out[i]) * d_out.at(i);
      return sum;
    };
    ASSERT_GT(*std::max_element(gradient.begin(), gradient.end()), 0.01);
    for (std::size_t i = 0; i < input.size(); ++i) {
      const float value = input[i];
      input[i] = value + kNudge;
      const double above = objective();
      input[i] = value - kNudge;
      const double below = objective();
      input[i] = value;
      EXPECT_NEAR(gradient.at(i), (above - below) / (2 * kNudge), 3e-4) << "element " << i;
    }
  }

 private:
  std::mt19937 engine_{1};
};

TEST_F(Gradients, OfAProductInEveryLayoutMatchFiniteDifferences) {
  constexpr int kM = 3, kN = 5, kK = 4, kBatch = 2;
  for (const bool flip_a : {false, true}) {
    for (const bool flip_b : {false, true}) {
      Vector a = random(24), b = random(40), d_c = random(30), d_a(24), d_b(40);
      const auto forward = [&] {
        Vector c(30);
        execute(Gemm{a.data(), b.data(), c.data(), kM, kN, kK, flip_a, flip_b, 0.5F, 0, kBatch});
        return c;
      };
      execute(flip_a ? Gemm{b.data(), d_c.data(), d_a.data(), kK, kM, kN, flip_b, true, 0.5F, 0, kBatch}
                     : Gemm{d_c.data(), b.data(), d_a.data(), kM, kK, kN, false, !flip_b, 0.5F, 0, kBatch});
      execute(flip_b ? Gemm{d_c.data(), a.data(), d_b.data(), kN, kK, kM, true, flip_a, 0.5F, 0, kBatch}
                     : Gemm{a.data(), d_c.data(), d_b.data(), kK, kN, kM, !flip_a, false, 0.5F, 0, kBatch});
      check(a, d_a, d_c, forward);
      check(b, d_b, d_c, forward);
    }
  }
}

TEST_F(Gradients, OfTheEmbeddingMatchFiniteDifferences) {
  const std::vector<std::int32_t> tokens{2, 0, 2, 3};
  Vector table = random(15), d_out = random(12), d_table(15);
  execute(EmbedBackward{tokens.data(), d_out.data(), d_table.data(), 4, 3});
  check(table, d_table, d_out, [&] {
    Vector out(12);
    execute(Embed{tokens.data(), table.data(), out.data(), 4, 3});
    return out;
  });
}

TEST_F(Gradients, OfRmsNormMatchFiniteDifferences) {
  Vector x = random(21), weight = random(7), d_out = random(21), rms(3), d_x(21), d_weight(7);
  const auto forward = [&] {
    Vector out(21);
    execute(RmsNorm{x.data(), weight.data(), out.data(), rms.data(), 3, 7, 0.01F});
    return out;
  };
  forward();
  execute(
      RmsNormBackward{x.data(), weight.data(), rms.data(), d_out.data(), d_x.data(), d_weight.data(), 3, 7});
  check(x, d_x, d_out, forward);
  check(weight, d_weight, d_out, forward);
}

TEST_F(Gradients, OfRopeAndTheSplitIntoHeadsMatchFiniteDifferences) {
  const HeadShape shape{2, 3, 2, 4};
  const Vector table = random(12);
  for (const float* rotation : {table.data(), static_cast<const float*>(nullptr)}) {
    Vector x = random(48), d_out = random(48), d_x(48);
    execute(MergeHeads{d_out.data(), d_x.data(), rotation, shape});
    check(x, d_x, d_out, [&] {
      Vector out(48);
      execute(SplitHeads{x.data(), out.data(), rotation, shape});
      return out;
    });
  }
}

TEST_F(Gradients, OfTheCausalSoftmaxMatchFiniteDifferences) {
  Vector scores = random(32), d_out = random(32), gradient = d_out;
  const auto forward = [&] {
    Vector out = scores;
    execute(CausalSoftmax{out.data(), 8, 4});
    return out;
  };
  execute(CausalSoftmaxBackward{forward().data(), gradient.data(), 8, 4});
  check(scores, gradient, d_out, forward);
}

TEST_F(Gradients, OfSwiGluMatchFiniteDifferences) {
  Vector gate = random(9), up = random(9), d_out = random(9), d_gate(9), d_up(9);
  const auto forward = [&] {
    Vector out(9);
    execute(SwiGlu{gate.data(), up.data(), out.data(), 9});
    return out;
  };
  execute(SwiGluBackward{gate.data(), up.data(), d_out.data(), d_gate.data(), d_up.data(), 9});
  check(gate, d_gate, d_out, forward);
  check(up, d_up, d_out, forward);
}

TEST_F(Gradients, OfDropoutAndTheResidualSumMatchFiniteDifferences) {
  const RandomState state{5, 2};
  Vector x = random(19), d_out = random(19), d_x(19);
  const auto residual = [&](const Vector& in, Vector& out) {
    execute(Dropout{in.data(), out.data(), 19, 0.4F, 3, &state});
    execute(Add{in.data(), out.data(), out.data(), 19});
    return out;
  };
  Vector out(19);
  check(x, residual(d_out, d_x), d_out, [&] { return residual(x, out); });
}

TEST_F(Gradients, OfTheCrossEntropyMatchFiniteDifferences) {
  const std::vector<std::int32_t> targets{4, kIgnoredTarget, 0};
  const float weight = 0.5F;
  Vector logits = random(15), d_logits(15), rows(3);
  const auto forward = [&] {
    Vector loss(1);
    execute(CrossEntropy{logits.data(), targets.data(), &weight, d_logits.data(), rows.data(), loss.data(), 3,
                         5});
    return loss;
  };
  forward();
  check(logits, Vector(d_logits), {1}, forward);
}

// The known answers that come with the Random123 library.
TEST(Philox, GivesThePublishedNumbers) {
  EXPECT_THAT(philox(0, {}).word, testing::ElementsAre(0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8));
  EXPECT_THAT(philox(0x299f31d0a4093822, {{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}}).word,
              testing::ElementsAre(0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1));
}

TEST(Dropout, DropsItsShareWithAMaskForEachSeedStepAndSite) {
  const auto mask = [](RandomState state, std::uint32_t site) {
    Vector values(40000, 3.0F);
    execute(Dropout{values.data(), values.data(), 40000, 0.25F, site, &state});
    return values;
  };
  const Vector values = mask({1, 1}, 1);
  const auto dropped = std::count(values.begin(), values.end(), 0.0F);
  EXPECT_NEAR(dropped, 10000, 350);  // four standard deviations
  EXPECT_EQ(std::count(values.begin(), values.end(), 4.0F), 40000 - dropped);
  EXPECT_TRUE(values == mask({1, 1}, 1));
  EXPECT_TRUE(values != mask({2, 1}, 1) && values != mask({1, 2}, 1) && values != mask({1, 1}, 2));
}

TEST(Clipping, ScalesOnlyANormAboveTheLimit) {
  const Vector gradient{3, 4, 12};
  Vector squares(2);
  float scale = 0;
  execute(SumSquares{gradient.data(), squares.data(), 2});
  execute(SumSquares{&gradient[2], &squares[1], 1});
  execute(ClipScale{squares.data(), &scale, 2, 6.5F});
  EXPECT_FLOAT_EQ(scale, 0.5F);
  execute(ClipScale{squares.data(), &scale, 2, 14});
  EXPECT_EQ(scale, 1);
}

}  // namespace
}  // namespace ckptcheck::reference
