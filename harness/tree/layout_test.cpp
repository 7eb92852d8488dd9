#include "harness/tree/layout.h"

#include <gmock/gmock.h>

#include <atomic>
#include <cmath>
#include <numeric>
#include <random>

#include "harness/tree/assemble.h"
#include "harness/tree/error.h"
#include "harness/tree/parallel.h"
#include "harness/tree/recode.h"
#include "testing/scratch.h"

namespace ckptcheck {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Tensor counting(const Shape& shape) {
  std::vector<float> values(Tensor{DType::kF32, shape}.elements());
  std::iota(values.begin(), values.end(), 0.0F);
  return Tensor::from_floats(shape, values);
}

// Reads it in pieces of random sizes, which start and end inside elements.
std::vector<double> read_raggedly(const Tensor& tensor, std::mt19937& random) {
  std::vector<std::byte> bytes(tensor.byte_size());
  for (std::size_t at = 0; at < bytes.size();) {
    const std::size_t size = 1 + random() % (bytes.size() - at);
    tensor.read(at, std::span(bytes).subspan(at, size));
    at += size;
  }
  return Tensor::from_bytes(tensor.dtype, tensor.shape, bytes).numbers();
}

TEST(Strided, GivesTheElementsThatItsStridesName) {
  std::mt19937 random(1);
  const Tensor source = counting({1 << 20});
  const Shape choices{0, 1, 2, 7, 64, 700, 30000};
  for (int trial = 0; trial < 300; ++trial) {
    Shape shape, strides;
    for (auto rank = random() % 5; rank > 0; --rank) {
      shape.push_back(1 + static_cast<std::int64_t>(random() % 8));
      strides.push_back(choices[random() % choices.size()]);
    }
    const Tensor view = strided(source.read, DType::kF32, shape, strides, 5);
    std::vector<double> expected;
    for (std::int64_t i = 0; i < static_cast<std::int64_t>(view.elements()); ++i) {
      std::int64_t at = 5;
      for (std::size_t dim = 0; dim < shape.size(); ++dim)
        at += i / row_major_strides(shape)[dim] % shape[dim] * strides[dim];
      expected.push_back(static_cast<double>(at));
    }
    ASSERT_EQ(read_raggedly(view, random), expected) << show_shape(shape) << show_shape(strides);
  }
}

TEST(Strided, ALargeTransposeIsReadInFewBoundedPieces) {
  const Tensor source = counting({700, 900});
  std::size_t reads = 0, largest = 0;
  const Tensor counted_source{source.dtype, source.shape,
                              [&](std::uint64_t offset, std::span<std::byte> into) {
                                ++reads;
                                largest = std::max(largest, into.size());
                                source.read(offset, into);
                              }};
  const Tensor turned = transposed(counted_source, 0, 1);
  EXPECT_EQ(turned.numbers()[700 * 123 + 45], 45 * 900 + 123);
  EXPECT_LT(reads, 100);
  EXPECT_LE(largest, kChunkBytes);
  EXPECT_FALSE(is_scattered(transposed(turned, 0, 1)));
}

void cut_at_random(const Tensor& box, const Shape& start, int depth, std::mt19937& random,
                   std::vector<Chunk>& chunks) {
  if (depth == 0) return chunks.push_back({start, box});
  const std::size_t dim = random() % start.size();
  const auto size = static_cast<std::int64_t>(random() % (box.shape[dim] + 1));
  Shape later = start;
  later[dim] += size;
  cut_at_random(sliced(box, dim, size, box.shape[dim] - size), later, depth - 1, random, chunks);
  cut_at_random(sliced(box, dim, 0, size), start, depth - 1, random, chunks);
}

TEST(Assembled, AnyShardingGivesTheWholeBack) {
  std::mt19937 random(2);
  const Tensor whole = counting({5, 7, 6});
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<Chunk> chunks;
    cut_at_random(whole, {0, 0, 0}, trial % 6, random, chunks);
    ASSERT_EQ(read_raggedly(assembled(whole.dtype, whole.shape, chunks), random), whole.numbers());
  }
}

TEST(Assembled, AGapOrAnOverlapIsRefusedEvenIfTheSizesAddUp) {
  const auto error_with = [](const Shape& second) {
    return error_of(
        [&] { assembled(DType::kF32, {2, 4}, {{{0, 0}, counting({2, 2})}, {second, counting({2, 2})}}); });
  };
  EXPECT_EQ(error_with({0, 2}), "no error");
  EXPECT_EQ(error_with({0, 1}), "several chunks hold element [0, 1]");
  EXPECT_THAT(error_with({0, 3}), HasSubstr("does not fit"));
  EXPECT_EQ(error_of([] { assembled(DType::kF32, {3}, {{{0}, counting({2})}}); }),
            "no chunk holds element [2]");
}

TEST(Cast, EveryBitPatternOfASmallFloatComesBackThroughF32) {
  using enum DType;
  for (const DType dtype : {kF16, kBF16, kF8E4M3, kF8E4M3Fnuz, kF8E5M2, kF8E5M2Fnuz, kF8E8M0}) {
    std::vector<std::byte> codes;
    for (unsigned code = 0; code < 1U << (8 * size_of(dtype)); ++code) {
      const auto bytes = std::as_bytes(std::span(&code, 1)).first(size_of(dtype));
      codes.insert(codes.end(), bytes.begin(), bytes.end());
    }
    const Tensor all =
        Tensor::from_bytes(dtype, {static_cast<std::int64_t>(codes.size() / size_of(dtype))}, codes);
    EXPECT_TRUE(cast(cast(all, kF32), dtype).bytes() == codes) << name_of(dtype);
  }
}

TEST(Cast, RoundsToTheNearestAndTiesToEven) {
  const auto as = [](DType dtype, const std::vector<float>& values) {
    return cast(Tensor::from_floats({std::ssize(values)}, values), dtype).numbers();
  };
  EXPECT_THAT(as(DType::kBF16, {257, 259, 257.01F, -1e-45F}), ElementsAre(256, 260, 258, 0));
  EXPECT_THAT(as(DType::kF16, {65519, 65520, 0x1p-25F, 0x1.8p-24F, NAN}),
              ElementsAre(65504, INFINITY, 0, 0x1p-23, testing::IsNan()));
  EXPECT_THAT(as(DType::kF8E4M3, {464, 465}), ElementsAre(448, 448));
  const std::int64_t odd = INT64_MAX - 2;
  EXPECT_TRUE(cast(Tensor::from_integers({}, {&odd, 1}), DType::kU64).bytes() ==
              Tensor::from_integers({}, {&odd, 1}).bytes());
  EXPECT_THAT(as(DType::kI8, {-1.9F, 300, NAN}), ElementsAre(-1, 127, 0));
}

TEST(Pieces, CoverEveryElementOnceAndReportProgress) {
  const std::vector<Job> jobs{{0, 0}, {3'000'001, 12'000'004}, {5, 20}, {1, 9'000'000, true}};
  std::array<std::atomic<std::uint64_t>, 4> seen{};
  std::vector<std::uint64_t> progress;
  for_each_piece(
      jobs, [&](const Piece& piece, Buffers&) { seen.at(piece.job) += piece.count; },
      [&](std::uint64_t done, std::uint64_t) { progress.push_back(done); });
  EXPECT_THAT(std::vector<std::uint64_t>(seen.begin(), seen.end()), ElementsAre(0, 3'000'001, 5, 1));
  EXPECT_TRUE(std::is_sorted(progress.begin(), progress.end()));
  EXPECT_EQ(progress.back(), 21'000'024);
  EXPECT_EQ(error_of([&] { for_each_piece(jobs, [](const Piece&, Buffers&) { throw Error("no"); }); }), "no");
}

}  // namespace
}  // namespace ckptcheck
