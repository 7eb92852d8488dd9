#include "harness/formats/chunks/decompressed.h"

#include <gmock/gmock.h>

#include <random>

#include "harness/tree/parallel.h"
#include "testing/ocdbt.h"
#include "testing/scratch.h"

namespace ckptcheck {
namespace {

using testing::HasSubstr;

constexpr std::uint64_t kMiB = 1U << 20U;

// Gives its source's bytes, counts them, and claims to need some memory.
class Copier : public Decompressor {
 public:
  Copier(Region source, std::atomic<std::uint64_t>& work, std::size_t memory)
      : source_(std::move(source)), work_(work), memory_(memory) {}

  std::size_t read(std::span<std::byte> into) override {
    const std::size_t count = std::min(into.size(), source_.size - position_);
    if (count > 0) source_.read(position_, into.first(count));
    position_ += count;
    work_ += count;
    return count;
  }
  std::size_t memory() const override { return memory_; }

 private:
  Region source_;
  std::atomic<std::uint64_t>& work_;
  std::size_t memory_;
  std::uint64_t position_ = 0;
};

class Decompressed : public testing::Test {
 protected:
  Region open(std::uint64_t size, std::size_t memory = 0) {
    // The period is prime, so bytes from another place would show.
    for (int i = 0; i < 251 && content.size() < 251; ++i) content += static_cast<char>(i);
    while (content.size() < size) content += content;
    return decompressed(
        Region::of_text("a", content.substr(0, size)), size,
        [this, memory](const Region& source) { return std::make_unique<Copier>(source, work, memory); });
  }

  void expect_range(const Region& region, std::uint64_t offset, std::uint64_t count) const {
    EXPECT_TRUE(region.text(offset, count, "") == content.substr(offset, count)) << offset << " " << count;
  }

  std::string content;
  std::atomic<std::uint64_t> work = 0;
};

TEST_F(Decompressed, PiecesThatComeALittleOutOfOrderAreDecodedOnce) {
  const Region region = open(12 * kMiB);
  for (const int piece : {1, 0, 5, 3, 2, 4}) expect_range(region, 2 * kMiB * piece, 2 * kMiB);
  EXPECT_EQ(work, region.size);
}

TEST_F(Decompressed, SeveralThreadsDecodeItOnce) {
  const Region region = open(24 * kMiB);
  for_each_piece({{region.size, region.size}},
                 [&](const Piece& piece, Buffers&) { expect_range(region, piece.first, piece.count); });
  EXPECT_EQ(work, region.size);
}

TEST_F(Decompressed, ReadsInAnyOrderCostOnlyAFewPasses) {
  const Region region = open(kMiB);
  std::minstd_rand random(1);
  for (int i = 0; i < 1000; ++i) expect_range(region, random() % (kMiB - 5000), random() % 5000);
  EXPECT_LT(work, 12 * region.size);
}

TEST_F(Decompressed, MoreStreamsThanFitInMemoryCostOnlyAFewPasses) {
  constexpr std::uint64_t kSize = 200'000, kStep = 1000;
  std::vector<Region> columns;
  std::generate_n(std::back_inserter(columns), 8, [&] { return open(kSize, 40 * kMiB); });
  for (std::uint64_t offset = 0; offset < kSize; offset += kStep) {
    for (const Region& column : columns) expect_range(column, offset, kStep);
  }
  EXPECT_GT(work, columns.size() * kSize) << "no decompressor was dropped";
  EXPECT_LT(work, 30 * columns.size() * kSize);
}

TEST_F(Decompressed, DataOfAnotherSizeOrWithoutItsEndIsRefused) {
  const auto refusal = [](const std::string& frame) {
    return error_of(
        [&] { decompressed(Region::of_text("a", frame), 300'000, zstd_decompressor).start(kMiB); });
  };
  const std::string whole = zstd_run('x', 300'000);
  EXPECT_EQ(refusal(whole), "no error");
  EXPECT_EQ(refusal(zstd_run('x', 100'000) + zstd_run('y', 200'000)), "no error");
  EXPECT_THAT(refusal(zstd_run('x', 299'999)), HasSubstr("a: decodes to 299999 of its 300000 bytes"));
  EXPECT_THAT(refusal(zstd_run('x', 300'001)), HasSubstr("a: decodes to more than"));
  EXPECT_THAT(refusal(whole + "more"), HasSubstr("truncated or corrupt"));
  for (std::size_t size = 0; size < whole.size(); ++size)
    EXPECT_THAT(refusal(whole.substr(0, size)), HasSubstr("truncated or corrupt")) << size;
}

}  // namespace
}  // namespace ckptcheck
