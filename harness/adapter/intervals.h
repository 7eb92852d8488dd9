#pragma once

#include <algorithm>

#include "harness/adapter/merge.h"
#include "harness/adapter/rounding.h"

// One layer's merge on a few rows of intervals. It is all inline, so that merge.cpp can compile it once for
// each kind of vector instructions.
namespace ckptcheck::peft {

// The types that PEFT rounds to in the course of a merge.
struct Arithmetic {
  DType weights;          // the model's
  DType factors;          // the adapter's tensors
  DType product;          // B A
  DType delta;            // the scaled product, and all that DoRA computes from it
  DType embedding_delta;  // the same for an embedding

  DType accumulator() const { return weights == DType::kF64 ? DType::kF64 : DType::kF32; }
};

struct Interval {
  double low, high;

  Interval times(double a, double b) const {
    return {std::min(std::min(low * a, low * b), std::min(high * a, high * b)),
            std::max(std::max(low * a, low * b), std::max(high * a, high * b))};
  }
};

// Whole rows of a tensor.
struct Block {
  std::uint64_t first_row = 0, rows = 0, columns = 0;
  std::vector<double> start, merged, low, high;
  std::uint64_t updated = 0;
  std::vector<double> left, product;
  std::vector<std::byte> buffer;
};

// Sums of squares along a row or a column.
struct Squares {
  double least = 0, most = 0, merged = 0;

  void add(const Block& block, std::size_t at) {
    const double nearest = std::max(std::max(block.low[at], -block.high[at]), 0.0);
    const double furthest = std::max(-block.low[at], block.high[at]);
    least += nearest * nearest;
    most += furthest * furthest;
    merged += block.merged[at] * block.merged[at];
  }
};

inline void round_all(std::span<double> numbers, DType dtype) {
  const Rounding rounded(dtype);
  for (double& number : numbers) number = rounded(number);
}

class MergeStep {
 public:
  // `shows_norms`: the merged tensor is this step's result in full precision, so it tells which of the
  // possible norms DoRA divided by.
  MergeStep(const Update& update, const Arithmetic& arithmetic, bool shows_norms)
      : update_(update),
        arithmetic_(arithmetic),
        delta_(update.is_embedding ? arithmetic.embedding_delta : arithmetic.delta),
        shows_norms_(shows_norms),
        rank_(update.right.shape[0]),
        right_(numbers_of(update.right)),
        column_norms_(update.right.shape[1]) {
    const std::size_t columns = column_norms_.size();
    for (std::size_t k = 0; k < rank_; ++k) {
      for (std::size_t j = 0; j < columns; ++j)
        column_norms_[j] += right_[k * columns + j] * right_[k * columns + j];
    }
    for (double& norm : column_norms_) norm = std::sqrt(norm);
    if (update.magnitude) magnitudes_ = numbers_of(*update.magnitude);
  }

  void add(Block& block) const {
    block.left.resize(block.rows * rank_);
    read_numbers(update_.left, block.first_row * rank_, block.left, block.buffer);
    round_all(block.left, arithmetic_.factors);
    block.updated = 0;
    for (std::size_t row = 0; row < block.rows; ++row) add_row(block, row);
  }

  // DoRA gives each output's weights the length that the adapter has for it.
  void normalise(Block& block) const {
    if (!update_.magnitude) return;
    const Rounding single(arithmetic_.accumulator()), weights(arithmetic_.weights);
    const auto scale = [&](std::size_t at, const Interval& factor) {
      const Interval scaled = factor.times(block.low[at], block.high[at]);
      block.low[at] = weights(single(scaled.low));
      block.high[at] = weights(single(scaled.high));
    };
    const std::size_t columns = block.columns;
    for (std::size_t row = 0; row < block.rows; ++row) {
      if (update_.is_transposed) {
        for (std::size_t j = 0; j < columns; ++j) scale(row * columns + j, column_factors_[j]);
        continue;
      }
      Squares sums;
      for (std::size_t j = 0; j < columns; ++j) sums.add(block, row * columns + j);
      const Interval factor = factor_of(magnitudes_[block.first_row + row], sums, columns);
      for (std::size_t j = 0; j < columns; ++j) scale(row * columns + j, factor);
    }
    block.updated = block.rows * columns;
  }

  void set_columns(const std::vector<Squares>& sums, std::uint64_t rows) {
    for (std::size_t j = 0; j < sums.size(); ++j)
      column_factors_.push_back(factor_of(magnitudes_[j], sums[j], rows));
  }

 private:
  std::vector<double> numbers_of(const Tensor& tensor) const {
    std::vector<double> numbers(tensor.elements());
    std::vector<std::byte> buffer;
    read_numbers(tensor, 0, numbers, buffer);
    round_all(numbers, arithmetic_.factors);
    return numbers;
  }

  void multiply(const double* left, std::vector<double>& product) const {
    const std::size_t n = column_norms_.size();
    product.assign(n, 0);
    std::size_t k = 0;
    for (; k + 4 <= rank_; k += 4) {
      const double a = left[k], b = left[k + 1], c = left[k + 2], d = left[k + 3];
      const double* right = &right_[k * n];
      for (std::size_t j = 0; j < n; ++j)
        product[j] += (a * right[j] + b * right[n + j]) + (c * right[2 * n + j] + d * right[3 * n + j]);
    }
    for (; k < rank_; ++k) {
      const double a = left[k];
      for (std::size_t j = 0; j < n; ++j) product[j] += a * right_[k * n + j];
    }
  }

  void add_row(Block& block, std::size_t row) const {
    const Rounding single(arithmetic_.accumulator()), product(arithmetic_.product), delta(delta_);
    const Rounding sum(update_.magnitude ? delta_ : arithmetic_.weights);
    const double* left = &block.left[row * rank_];
    multiply(left, block.product);
    double squares = 0;
    for (std::size_t k = 0; k < rank_; ++k) squares += left[k] * left[k];
    // In any order, a dot product of r terms is off by at most r roundings of the product of the two norms.
    // Our own is too, which matters in float64.
    const double error = static_cast<double>(rank_ + 2) * (single.unit() + 0x1p-53) * std::sqrt(squares);
    const double scale = single(update_.scale), scale_error = update_.scale_error;
    const double direction = scale < 0 ? -1 : 1;
    const std::size_t columns = block.columns;
    double* low = &block.low[row * columns];
    double* high = &block.high[row * columns];
    std::uint64_t updated = 0;
    for (std::size_t j = 0; j < columns; ++j) {
      const double exact = block.product[j];
      const double margin = direction * (error * column_norms_[j] + scale_error * std::abs(exact));
      low[j] = sum(single(low[j] + delta(single(product(exact - margin) * scale))));
      high[j] = sum(single(high[j] + delta(single(product(exact + margin) * scale))));
      updated += static_cast<std::uint64_t>(exact * scale != 0);
    }
    block.updated += updated;
  }

  // The magnitude over the norm. A sum of n squares is off by at most n roundings, and its root by half that.
  Interval factor_of(double magnitude, const Squares& sums, std::uint64_t count) const {
    const Rounding single(arithmetic_.accumulator()), rounded(delta_);
    const double error = (static_cast<double>(count) / 2 + 2) * (single.unit() + 0x1p-53);
    const double length = std::abs(magnitude);
    Interval factor{rounded(single(length / rounded(std::sqrt(sums.most) * (1 + error)))),
                    rounded(single(length / rounded(std::sqrt(sums.least) * (1 - error))))};
    if (shows_norms_) {
      constexpr double kSlack = 0x1p-23;
      const Interval shown{std::max(factor.low, std::sqrt(sums.merged / sums.most) * (1 - kSlack)),
                           std::min(factor.high, std::sqrt(sums.merged / sums.least) * (1 + kSlack))};
      if (shown.low <= shown.high) factor = shown;
    }
    return magnitude < 0 ? Interval{-factor.high, -factor.low} : factor;
  }

  const Update& update_;
  Arithmetic arithmetic_;
  DType delta_;
  bool shows_norms_;
  std::size_t rank_;
  std::vector<double> right_, column_norms_, magnitudes_;
  std::vector<Interval> column_factors_;
};

}  // namespace ckptcheck::peft
