#include "harness/compare/tally.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "harness/compare/scan.h"
#include "harness/tree/layout.h"

namespace ckptcheck {
namespace {

// Both sides of a read stay in the second-level cache until they are compared.
constexpr std::uint64_t kReadBytes = std::uint64_t{128} << 10U;
constexpr std::size_t kRun = kLongestScan / 2;  // elements that are scanned at once

class Tallier {
 public:
  using Bytes = std::span<const std::byte>;

  Tallier(const Tensor& actual, const Tensor& expected, const Tolerance& tolerance)
      : actual_(actual),
        expected_(expected),
        tolerant_(!tolerance.is_bitwise() && is_floating(actual.dtype) && is_floating(expected.dtype) &&
                  is_decodable(actual.dtype)),
        sums_squares_(tolerant_ && tolerance.relative_l2),
        decodes_(actual.dtype != expected.dtype || is_packed(actual.dtype)),
        exact_(!tolerant_ && actual.dtype == expected.dtype),
        parts_(parts_of(actual.dtype)),
        bounds_{tolerance.atol.value_or(tolerance.rtol ? 0 : std::numeric_limits<double>::infinity()),
                tolerance.rtol.value_or(0)},
        scan_(scanner_for(decodes_ ? DType::kF64 : actual.dtype, tolerant_)) {}

  void add(std::uint64_t first, std::uint64_t count, Bytes a, Bytes b) {
    if (exact_ && std::memcmp(a.data(), b.data(), a.size()) == 0) return;
    const std::uint64_t run = exact_ && decodes_ ? block_of(actual_.dtype) : kRun;
    for (std::uint64_t at = 0; at < count; at += run) {
      const std::uint64_t some = std::min(run, count - at);
      add_run(first + at, some, a.subspan(actual_.bytes_in(at), actual_.bytes_in(some)),
              b.subspan(expected_.bytes_in(at), expected_.bytes_in(some)));
    }
  }

  const Tally& result() const { return tally_; }

 private:
  void add_run(std::uint64_t first, std::uint64_t count, Bytes a, Bytes b) {
    const bool is_one_block = exact_ && decodes_;
    if (is_one_block && std::memcmp(a.data(), b.data(), a.size()) == 0) return;
    if (!is_decodable(actual_.dtype)) return tally_.add({.misfits = count, .first = first});
    if (decodes_ || sums_squares_) {
      actual_numbers_.resize(count * parts_);
      expected_numbers_.resize(count * parts_);
      decode_all(actual_.dtype, a, actual_numbers_.data());
      decode_all(expected_.dtype, b, expected_numbers_.data());
    }
    if (sums_squares_) add_squares();
    Tally run = decodes_ ? scan(count, std::as_bytes(std::span(actual_numbers_)),
                                std::as_bytes(std::span(expected_numbers_)))
                         : scan(count, a, b);
    if (is_one_block && run.misfits == 0) run.misfits = count;  // other bits that stand for the same values
    run.first += first;
    tally_.add(run);
  }

  Tally scan(std::uint64_t count, Bytes a, Bytes b) const {
    Tally run = scan_(a.data(), b.data(), count * parts_, bounds_);
    const std::size_t width = a.size() / count;
    const auto element = [&](std::uint64_t i) {
      return scan_(&a[i * width], &b[i * width], parts_, bounds_);
    };
    if (run.misfits > 0 && tally_.misfits == 0) {
      while (element(run.first).misfits == 0) ++run.first;
    }
    if (run.misfits > 0 && parts_ > 1) {
      run.misfits = run.non_finite = 0;
      for (std::uint64_t i = 0; i < count; ++i) {
        const Tally one = element(i);
        run.misfits += one.misfits > 0 ? 1 : 0;
        run.non_finite += one.non_finite > 0 ? 1 : 0;
      }
    }
    return run;
  }

  void add_squares() {
    for (std::size_t i = 0; i < actual_numbers_.size(); ++i) {
      const long double a = actual_numbers_[i];  // wide enough for the square of any double
      const long double b = expected_numbers_[i];
      if (!std::isfinite(a) || !std::isfinite(b)) continue;
      tally_.gap_squares += (a - b) * (a - b);
      tally_.expected_squares += b * b;
    }
  }

  const Tensor& actual_;
  const Tensor& expected_;
  bool tolerant_, sums_squares_, decodes_, exact_;
  std::size_t parts_;
  Bounds bounds_;
  Scanner scan_;
  std::vector<double> actual_numbers_, expected_numbers_;
  Tally tally_;
};

}  // namespace

void Tally::add(const Tally& other) {
  if (other.misfits > 0) first = misfits > 0 ? std::min(first, other.first) : other.first;
  misfits += other.misfits;
  non_finite += other.non_finite;
  absolute = std::max(absolute, other.absolute);
  relative = std::max(relative, other.relative);
  ulp = std::max(ulp, other.ulp);
  gap_squares += other.gap_squares;
  expected_squares += other.expected_squares;
}

bool can_tally(const Tensor& actual, const Tensor& expected) {
  return actual.shape == expected.shape &&
         (actual.dtype == expected.dtype || (is_decodable(actual.dtype) && is_decodable(expected.dtype) &&
                                             parts_of(actual.dtype) == parts_of(expected.dtype)));
}

Tally tally_of(const Tensor& actual, const Tensor& expected, const Tolerance& tolerance, const Piece& piece,
               Buffers& buffers) {
  Tallier tallier(actual, expected, tolerance);
  const std::uint64_t widest = std::max(actual.bytes_in(kLargestBlock), expected.bytes_in(kLargestBlock));
  const std::uint64_t step =
      is_scattered(actual) || is_scattered(expected) ? piece.count : kReadBytes / widest * kLargestBlock;
  for (std::uint64_t done = 0; done < piece.count; done += step) {
    const std::uint64_t first = piece.first + done;
    const std::uint64_t count = std::min(step, piece.count - done);
    tallier.add(first, count, actual.read_elements(first, count, buffers[0]),
                expected.read_elements(first, count, buffers[1]));
  }
  return tallier.result();
}

}  // namespace ckptcheck
