#include "reference_impl/backend/cpu/kernels.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <bit>
#include <functional>
#include <random>

#include "reference_impl/backend/formulas.h"

namespace ckptcheck::reference {
namespace {

using Vector = std::vector<float>;

void execute(const Op& op) {
  cpu::ThreadPool alone(1);
  cpu::execute(op, alone);
}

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
  const RngState state{5, 2};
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

// Every operation, at sizes that are shared among threads and fill no whole vector, block or tile.
std::vector<Vector> results_of_everything(int threads, Vectors vectors) {
  constexpr int kRows = 2 * 7 * 29, kWidth = 310, kCount = kRows * kWidth;
  std::mt19937 engine(1);
  Vector a(kCount), b(kCount), positive(kCount);
  std::vector<std::int32_t> tokens(kRows);
  for (int i = 0; i < kCount; ++i) {
    a[i] = std::normal_distribution<float>(0, 3)(engine);
    b[i] = std::normal_distribution<float>(0, 3)(engine);
    positive[i] = std::abs(a[i] + b[i]);
    tokens[i % kRows] = static_cast<std::int32_t>(engine() % kWidth);
  }
  const RngState rng{1, 2};
  const AdamWScalars scalars{0.9F, 0.01F, 0.3F};
  const float weight = 0.25F;
  const HeadShape heads{2, 29, 35, 62};
  Vector x(kCount), y(kCount), z(kCount);
  cpu::ThreadPool pool(threads);
  std::vector<Vector> results;
  for (const Op& op : std::vector<Op>{
           Zero{x.data(), kCount - 1},
           Add{a.data(), x.data(), x.data(), kCount},
           Scale{a.data(), x.data(), kCount, 0.3F},
           Blend{x.data(), a.data(), kCount, 0.1F},
           Round{a.data(), x.data(), kCount, Narrow::kBFloat16},
           Round{a.data(), x.data(), kCount, Narrow::kFloat16},
           Gemm{a.data(), b.data(), x.data(), kRows, kWidth, kWidth, false, true, 0.5F, 1},
           Embed{tokens.data(), a.data(), x.data(), kRows, kWidth},
           EmbedBackward{tokens.data(), a.data(), x.data(), kRows, kWidth},
           RmsNorm{a.data(), b.data(), x.data(), y.data(), kRows, kWidth, 1e-5F},
           RmsNormBackward{a.data(), b.data(), positive.data(), z.data(), x.data(), y.data(), kRows, kWidth},
           SplitHeads{a.data(), x.data(), b.data(), heads},
           MergeHeads{a.data(), x.data(), nullptr, heads},
           CausalSoftmax{x.data(), kRows, kWidth},
           CausalSoftmaxBackward{a.data(), x.data(), kRows, kWidth},
           SwiGlu{a.data(), b.data(), x.data(), kCount},
           SwiGluBackward{a.data(), b.data(), positive.data(), x.data(), y.data(), kCount},
           Dropout{a.data(), x.data(), kCount - 1, 0.3F, 1, &rng},
           CrossEntropy{a.data(), tokens.data(), &weight, x.data(), y.data(), z.data(), kRows, kWidth},
           SumSquares{a.data(), x.data(), kCount},
           AdamW{x.data(), a.data(), y.data(), z.data(), kCount, &scalars, &weight, 0.1F, 0.001F, 1e-8F}}) {
    x = y = z = positive;
    cpu::execute(op, pool, vectors);
    EXPECT_TRUE(x != positive);
    results.insert(results.end(), {x, y, z});
  }
  return results;
}

TEST(Kernels, GiveTheSameBitsWithAnyThreadsAndVectors) {
  const std::vector<Vector> plain = results_of_everything(1, Vectors::kBaseline);
  for (const auto& [threads, vectors] :
       {std::pair{2, Vectors::kAvx512}, {3, Vectors::kAvx2}, {7, Vectors::kBaseline}}) {
    const std::vector<Vector> found = results_of_everything(threads, std::min(vectors, widest_vectors()));
    for (std::size_t i = 0; i < plain.size(); ++i) {
      EXPECT_EQ(std::memcmp(found[i].data(), plain[i].data(), plain[i].size() * sizeof(float)), 0)
          << "operation " << i / 3 << " on " << threads << " threads";
    }
  }
}

// Small whole numbers make every order of summation exact.
TEST(Kernels, AProductThatIsCutIntoTilesIsExactInEveryLayout) {
  cpu::ThreadPool pool(3);
  std::mt19937 engine(1);
  for (const auto& [m, n, k, batch] : {std::array{300, 131, 67, 1}, {37, 515, 131, 1}, {530, 541, 950, 2}}) {
    Vector a(std::size_t{1} * batch * m * k), b(std::size_t{1} * batch * k * n);
    for (Vector* factor : {&a, &b}) {
      for (float& value : *factor) value = static_cast<float>(engine() % 7) - 3;
    }
    for (int layout = 0; layout < 4; ++layout) {
      const bool flip_a = layout % 2 == 1, flip_b = layout >= 2;
      Vector c(std::size_t{1} * batch * m * n, 5);
      cpu::execute(Gemm{a.data(), b.data(), c.data(), m, n, k, flip_a, flip_b, 2, 1, batch}, pool);
      for (int at = 0; at < std::ssize(c); at += 307) {
        const int matrix = at / (m * n), row = at / n % m, column = at % n;
        float expected = 5;
        for (int i = 0; i < k; ++i) {
          expected += 2 * a[matrix * m * k + (flip_a ? i * m + row : row * k + i)] *
                      b[matrix * k * n + (flip_b ? column * k + i : i * n + column)];
        }
        ASSERT_EQ(c[at], expected) << m << " rows, layout " << layout << ", element " << at;
      }
    }
  }
}

TEST(Kernels, SumsOverManyBlocksCountEachElementOnce) {
  constexpr int kRows = 200, kWidth = 501, kCount = kRows * kWidth;
  const Vector ones(kCount, 1);
  Vector d_x(kCount), d_weight(kWidth);
  float squares = 0;
  cpu::ThreadPool pool(3);
  cpu::execute(SumSquares{ones.data(), &squares, kCount}, pool);
  EXPECT_EQ(squares, kCount);
  cpu::execute(RmsNormBackward{ones.data(), ones.data(), ones.data(), ones.data(), d_x.data(),
                               d_weight.data(), kRows, kWidth},
               pool);
  EXPECT_THAT(d_weight, testing::Each(kRows));
}

TEST(ThreadPool, RunsEachPartOnceWhetherItsThreadsAreAwakeOrAsleep) {
  cpu::ThreadPool pool(4);
  std::vector<int> runs(9);
  for (int round = 0; round < 2000; ++round) {
    if (round % 200 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(2));
    pool.share(round % 10, [&](cpu::Index part) { ++runs[part]; });
  }
  EXPECT_THAT(runs, testing::ElementsAre(1800, 1600, 1400, 1200, 1000, 800, 600, 400, 200));
}

TEST(Exponential, IsWithinOneUnitInTheLastPlaceOfTheRoundedResult) {
  for (std::uint32_t magnitude = 0; magnitude <= 0x7F800000; magnitude += 0x1000) {
    for (const float x : {std::bit_cast<float>(magnitude), -std::bit_cast<float>(magnitude)}) {
      const double exact = std::exp(static_cast<double>(x));
      const float expected = exact > std::numeric_limits<float>::max() ? INFINITY : static_cast<float>(exact);
      ASSERT_LE(std::abs(std::bit_cast<int>(exponential(x)) - std::bit_cast<int>(expected)), 1) << x;
    }
  }
  EXPECT_EQ(exponential(0), 1);
  EXPECT_EQ(exponential(-INFINITY), 0);
  EXPECT_EQ(exponential(INFINITY), INFINITY);
  EXPECT_TRUE(std::isnan(exponential(NAN)));
}

// The known answers that come with the Random123 library.
TEST(Philox, GivesThePublishedNumbers) {
  EXPECT_THAT(philox(0, {}).word, testing::ElementsAre(0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8));
  EXPECT_THAT(philox(0x299f31d0a4093822, {{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}}).word,
              testing::ElementsAre(0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1));
}

TEST(Dropout, DropsItsShareWithAMaskForEachSeedStepAndSite) {
  const auto mask = [](RngState state, std::uint32_t site) {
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
