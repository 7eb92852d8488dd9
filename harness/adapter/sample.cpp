#include "harness/adapter/sample.h"

#include <algorithm>
#include <numeric>

#include "harness/adapter/rounding.h"

namespace ckptcheck::peft {
namespace {

constexpr std::size_t kMostLines = 256;

double dot(std::span<const double> a, std::span<const double> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

}  // namespace

Sample sample_of(const Merge& merge, const Tensor& merged) {
  const std::size_t columns = merge.updates.empty() ? merged.elements() / merged.shape[0] : merge.columns();
  const std::size_t rows = merged.elements() / columns;
  Sample sample{std::min(rows, kMostLines), std::min(columns, kMostLines)};
  sample.update.resize(sample.rows * sample.columns);
  const auto row_at = [&](std::size_t i) { return i * rows / sample.rows; };
  std::vector<std::byte> buffer;
  const auto read = [&](const Tensor& tensor, std::uint64_t first, std::size_t count) {
    std::vector<double> numbers(count);
    read_numbers(tensor, first, numbers, buffer);
    return numbers;
  };
  const Rounding stored(merged.dtype), loaded(merge.base_type);
  for (std::size_t i = 0; i < sample.rows; ++i) {
    const auto before = read(merge.start, row_at(i) * columns, sample.columns);
    const auto after = read(merged, row_at(i) * columns, sample.columns);
    for (std::size_t j = 0; j < sample.columns; ++j) {
      sample.start.push_back(before[j]);
      sample.change.push_back(after[j] - before[j]);
      const double size = std::max(std::abs(before[j]), std::abs(after[j]));
      const double ulp = std::max(stored.ulp_at(size), loaded.ulp_at(size));
      sample.rounding += ulp * ulp / 4;
    }
  }
  for (const Update& update : merge.updates) {
    const std::size_t rank = update.right.shape[0];
    const auto right = read(update.right, 0, rank * columns);
    for (std::size_t i = 0; i < sample.rows; ++i) {
      const auto left = read(update.left, row_at(i) * rank, rank);
      for (std::size_t k = 0; k < rank; ++k) {
        for (std::size_t j = 0; j < sample.columns; ++j)
          sample.update[i * sample.columns + j] += update.scale * left[k] * right[k * columns + j];
      }
    }
  }
  return sample;
}

Estimate estimate_ratio(const Sample& sample) {
  const double squares = dot(sample.update, sample.update);
  const double ratio = dot(sample.change, sample.update) / squares;
  double rest = 0;
  for (std::size_t i = 0; i < sample.change.size(); ++i) {
    const double gap = sample.change[i] - ratio * sample.update[i];
    rest += gap * gap;
  }
  return {ratio, std::sqrt(rest / static_cast<double>(sample.change.size()) / squares),
          rest <= 2 * sample.rounding + 1e-4 * dot(sample.change, sample.change)};
}

double balanced_ratio(const Sample& sample, DType working, DType stored) {
  const Rounding loaded(working), saved(stored);
  double low = -256, high = 256;
  for (int round = 0; round < 26; ++round) {
    const double ratio = (low + high) / 2;
    double excess = 0;
    for (std::size_t i = 0; i < sample.start.size(); ++i) {
      const double result = saved(loaded(loaded(sample.start[i]) + ratio * sample.update[i]));
      const double gap = (result - sample.start[i] - sample.change[i]) * sample.update[i];
      excess += static_cast<double>(gap > 0) - static_cast<double>(gap < 0);
    }
    (excess > 0 ? high : low) = ratio;
  }
  return low;
}

// Gram-Schmidt, with the longest row first. The rows that it picks carry their own rounding into the rest.
Rank rank_of_change(Sample sample) {
  const double floor = 4 * sample.rounding;
  if (const bool is_visible = dot(sample.change, sample.change) > 10 * floor; !is_visible)
    return Rank::kUnknown;
  // One number added to every element has rank 1, but is no adapter.
  const auto [least, most] = std::ranges::minmax(sample.change);
  const bool is_shift = least > 0 || most < 0;
  const auto row = [&](std::size_t i) {
    return std::span(sample.change).subspan(i * sample.columns, sample.columns);
  };
  for (std::size_t rank = 0; rank <= std::min(sample.rows, sample.columns) / 2; ++rank) {
    std::vector<double> squares(sample.rows);
    for (std::size_t i = 0; i < sample.rows; ++i) squares[i] = dot(row(i), row(i));
    if (std::accumulate(squares.begin(), squares.end(), 0.0) <= floor)
      return is_shift ? Rank::kUnknown : Rank::kLow;
    const std::size_t longest = std::ranges::max_element(squares) - squares.begin();
    const std::vector<double> pivot(row(longest).begin(), row(longest).end());
    for (std::size_t i = 0; i < sample.rows; ++i) {
      const double share = dot(row(i), pivot) / squares[longest];
      for (std::size_t j = 0; j < sample.columns; ++j) row(i)[j] -= share * pivot[j];
    }
  }
  return Rank::kFull;
}

}  // namespace ckptcheck::peft
