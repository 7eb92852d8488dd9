#include "reference_impl/backend/cuda/cuda_backend.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <random>

#include "reference_impl/backend/buffer.h"
#include "reference_impl/backend/cpu/cpu_backend.h"

namespace ckptcheck::reference {
namespace {

// One, primes, and just over a warp and a block.
constexpr std::array kSizes{1, 7, 33, 257};
constexpr std::array kCounts{1, 7, 33, 257, 1025, 5003};

// Gives an operation the same seeded buffers on any backend, and reads them all back.
class Bench {
 public:
  explicit Bench(Backend& backend) : backend_(backend) {}

  float* floats(int rows, int columns = 1, float low = -2, float high = 2) {
    std::vector<float> values(static_cast<std::size_t>(rows) * columns);
    for (float& value : values) value = std::uniform_real_distribution<float>(low, high)(engine_);
    return floats_.emplace_back(backend_, values).get();
  }

  // Full of NaN, so that an element which a kernel skips shows, even in memory that held the right answer
  // before.
  float* out(int rows, int columns = 1) {
    return floats_
        .emplace_back(backend_, std::vector(static_cast<std::size_t>(rows) * columns, std::nanf("")))
        .get();
  }

  const std::int32_t* tokens(int count, int vocab, bool ignore_some = false) {
    std::vector<std::int32_t> values(count);
    for (int i = 0; i < count; ++i)
      values[i] = ignore_some && i % 3 == 1 ? kIgnoredTarget : static_cast<int>(engine_() % vocab);
    return keep(values);
  }

  template <typename T>
  const T* keep(const std::vector<T>& values) {
    const auto buffer = std::make_shared<Buffer<T>>(backend_, values);
    others_.push_back(buffer);
    return buffer->get();
  }

  std::vector<std::vector<float>> results() const {
    std::vector<std::vector<float>> all;
    all.reserve(floats_.size());
    for (const Floats& buffer : floats_) all.push_back(buffer.read());
    return all;
  }

 private:
  Backend& backend_;
  std::mt19937 engine_{1};
  std::deque<Floats> floats_;
  std::vector<std::shared_ptr<void>> others_;
};

class CudaBackend : public testing::Test {
 protected:
  using Make = std::function<Op(Bench&)>;

  // The error is measured against each buffer's largest value. The device must also repeat its own bits, when
  // run again and when replayed; the emulation runs the threads in another order each time.
  void expect_like_cpu(const Make& make, float tolerance = 2e-6F) {
    const auto expected = results(*cpu, make, false);
    const auto actual = results(*cuda, make, false);
    for (std::size_t buffer = 0; buffer < expected.size(); ++buffer) {
      float largest = 1;
      for (const float value : expected[buffer]) largest = std::max(largest, std::abs(value));
      for (std::size_t i = 0; i < expected[buffer].size(); ++i) {
        ASSERT_NEAR(actual[buffer][i], expected[buffer][i], tolerance * largest)
            << "buffer " << buffer << ", element " << i;
      }
    }
    for (const bool replayed : {false, true}) {
      const auto again = results(*cuda, make, replayed);
      for (std::size_t buffer = 0; buffer < actual.size(); ++buffer) {
        EXPECT_TRUE(std::ranges::equal(std::as_bytes(std::span(again[buffer])),
                                       std::as_bytes(std::span(actual[buffer]))))
            << "buffer " << buffer << (replayed ? ", replayed" : ", run again");
      }
    }
  }

  static void for_each_shape(const std::function<void(int, int)>& test) {
    for (const int rows : kSizes) {
      for (const int columns : kSizes) {
        SCOPED_TRACE(fmt::format("{} x {}", rows, columns));
        test(rows, columns);
      }
    }
  }

  std::unique_ptr<Backend> cpu = make_cpu_backend();
  std::unique_ptr<Backend> cuda = make_cuda_backend();

 private:
  static std::vector<std::vector<float>> results(Backend& backend, const Make& make, bool replayed) {
    Bench bench(backend);
    const Op op = make(bench);
    const auto recording = replayed ? backend.record([&] { backend.run(op); }) : nullptr;
    replayed ? recording->replay() : backend.run(op);
    return bench.results();
  }
};

TEST_F(CudaBackend, ElementwiseOperationsMatchTheCpu) {
  for (const int n : kCounts) {
    SCOPED_TRACE(n);
    expect_like_cpu([&](Bench& b) { return Zero{b.floats(n), n}; }, 0);
    expect_like_cpu([&](Bench& b) { return Add{b.floats(n), b.floats(n), b.out(n), n}; }, 0);
    expect_like_cpu([&](Bench& b) { return Scale{b.floats(n), b.out(n), n, 0.3F}; }, 0);
    expect_like_cpu([&](Bench& b) { return Blend{b.floats(n), b.floats(n), n, 0.3F}; });
    for (const Narrow type : {Narrow::kBFloat16, Narrow::kFloat16}) {
      for (const float size : {1e-4F, 6e4F})
        expect_like_cpu([&](Bench& b) { return Round{b.floats(n, 1, -size, size), b.out(n), n, type}; }, 0);
    }
    expect_like_cpu([&](Bench& b) { return SwiGlu{b.floats(n, 1, -100, 100), b.floats(n), b.out(n), n}; });
    expect_like_cpu([&](Bench& b) {
      return SwiGluBackward{b.floats(n), b.floats(n), b.floats(n), b.out(n), b.out(n), n};
    });
  }
}

TEST_F(CudaBackend, DropoutHasTheCpusMasksBitForBit) {
  for (const int n : kCounts) {
    expect_like_cpu(
        [&](Bench& b) {
          return Dropout{b.floats(n, 1, 1, 2), b.out(n), n, 0.3F, 5, b.keep<RngState>({{1ULL << 40U, 9}})};
        },
        0);
  }
}

TEST_F(CudaBackend, ProductsMatchTheCpuInEveryLayout) {
  for (const auto& sizes : {std::array{1, 1, 1, 1}, {7, 33, 5, 1}, {33, 1, 257, 3}, {2, 3, 1, 7}}) {
    const int m = sizes[0], n = sizes[1], k = sizes[2], batch = sizes[3];
    for (int layout = 0; layout < 8; ++layout) {
      const bool adds = (layout & 4) != 0;
      expect_like_cpu([&](Bench& b) {
        return Gemm{b.floats(batch * m, k),
                    b.floats(batch * k, n),
                    adds ? b.floats(batch * m, n) : b.out(batch * m, n),
                    m,
                    n,
                    k,
                    (layout & 1) != 0,
                    (layout & 2) != 0,
                    0.5F,
                    adds ? 1.0F : 0.0F,
                    batch};
      });
    }
  }
}

TEST_F(CudaBackend, TheEmbeddingMatchesTheCpuBitForBit) {
  for_each_shape([&](int rows, int width) {
    expect_like_cpu(
        [&](Bench& b) {
          return Embed{b.tokens(rows, 37), b.floats(37, width), b.out(rows, width), rows, width};
        },
        0);
    expect_like_cpu(
        [&](Bench& b) {
          return EmbedBackward{
              b.tokens(rows, 37), b.floats(rows, width), b.floats(37, width), rows, width, 2};
        },
        0);
  });
}

TEST_F(CudaBackend, RmsNormMatchesTheCpu) {
  for_each_shape([&](int rows, int width) {
    expect_like_cpu([&](Bench& b) {
      return RmsNorm{
          b.floats(rows, width), b.floats(width), b.out(rows, width), b.out(rows), rows, width, 1e-3F};
    });
    expect_like_cpu([&](Bench& b) {
      return RmsNormBackward{b.floats(rows, width),
                             b.floats(width),
                             b.floats(rows, 1, 0.5F, 1),
                             b.floats(rows, width),
                             b.floats(rows, width),
                             b.out(width),
                             rows,
                             width};
    });
  });
}

TEST_F(CudaBackend, HeadsAndRopeMatchTheCpu) {
  for (const HeadShape shape : {HeadShape{1, 1, 1, 2}, HeadShape{2, 7, 3, 66}, HeadShape{3, 33, 5, 6}}) {
    const int heads = shape.batch * shape.length * shape.heads;
    const int width = shape.head_width;
    for (const bool turns : {false, true}) {
      expect_like_cpu([&](Bench& b) {
        return SplitHeads{b.floats(heads, width), b.out(heads, width),
                          turns ? b.floats(shape.length, width) : nullptr, shape};
      });
      expect_like_cpu([&](Bench& b) {
        return MergeHeads{b.floats(heads, width), b.out(heads, width),
                          turns ? b.floats(shape.length, width) : nullptr, shape};
      });
    }
  }
}

TEST_F(CudaBackend, TheCausalSoftmaxMatchesTheCpuEvenForScoresThatWouldOverflow) {
  for (const int length : kSizes) {
    const int rows = 3 * length;
    expect_like_cpu([&](Bench& b) { return CausalSoftmax{b.floats(rows, length, 95, 100), rows, length}; });
    expect_like_cpu([&](Bench& b) {
      return CausalSoftmaxBackward{b.floats(rows, length, 0, 0.1F), b.floats(rows, length), rows, length};
    });
  }
}

TEST_F(CudaBackend, TheCrossEntropyMatchesTheCpu) {
  for_each_shape([&](int rows, int classes) {
    expect_like_cpu([&](Bench& b) {
      return CrossEntropy{b.floats(rows, classes, -105, -95),
                          b.tokens(rows, classes, true),
                          b.floats(1, 1, 0.5F, 1),
                          b.out(rows, classes),
                          b.out(rows),
                          b.out(1),
                          rows,
                          classes,
                          rows % 2 == classes % 3 ? b.floats(1) : nullptr};
    });
  });
}

TEST_F(CudaBackend, TheNormAndAdamWMatchTheCpu) {
  for (const int n : kCounts) {
    SCOPED_TRACE(n);
    expect_like_cpu([&](Bench& b) { return SumSquares{b.floats(n), b.out(1), n}; });
    expect_like_cpu([&](Bench& b) { return ClipScale{b.floats(n, 1, 0, 1), b.out(1), n, 2}; });
    expect_like_cpu([&](Bench& b) {
      return AdamW{b.floats(n), b.floats(n),
                   b.floats(n), b.floats(n, 1, 0.1F, 2),
                   n,           b.keep<AdamWScalars>({{0.99F, 0.1F, 0.3F}}),
                   b.floats(1), 0.1F,
                   0.001F,      1e-8F};
    });
  }
}

TEST_F(CudaBackend, ASumAndItsCopiesMayExceedTheGridAndTheStagingBuffer) {
  constexpr int kCount = 1'300'021;
  expect_like_cpu([&](Bench& b) { return SumSquares{b.floats(kCount), b.out(1), kCount}; });
}

TEST_F(CudaBackend, AReplayReadsWhatWasStagedAfterTheRecording) {
  const Floats ones(*cuda, std::vector(64, 1.0F));
  const Floats out(*cuda, 64);
  const Buffer<RngState> rng(*cuda, {{1, 0}});
  const Dropout op{ones.get(), out.get(), 64, 0.5F, 0, rng.get()};
  const auto recording = cuda->record([&] { cuda->run(op); });
  recording->replay();
  const std::vector<float> first = out.read();
  rng.write(std::vector<RngState>{{1, 1}});
  recording->replay();
  const std::vector<float> second = out.read();
  cuda->run(op);
  EXPECT_TRUE(second != first && second == out.read());
}

TEST_F(CudaBackend, IsUsableAfterARecordingThatFailedAndAfterRunningOutOfMemory) {
  const Floats buffer(*cuda, std::vector{1.0F});
  EXPECT_THROW(cuda->record([&] { buffer.read(); }), Error);
  EXPECT_THROW(cuda->allocate(std::size_t{1} << 46U), Error);
  cuda->run(Add{buffer.get(), buffer.get(), buffer.get(), 1});
  EXPECT_EQ(buffer.read().front(), 2);
}

}  // namespace
}  // namespace ckptcheck::reference
