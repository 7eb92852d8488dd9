#include "harness/adapter/merge.h"

#include <algorithm>
#include <atomic>
#include <mutex>

#include "harness/adapter/intervals.h"
#include "harness/tree/packed.h"
#include "harness/tree/vectors.h"

namespace ckptcheck::peft {
namespace {

constexpr std::uint64_t kBlockElements = 16384;

std::vector<float> values_of(DType half) {
  std::vector<float> values;
  for (unsigned pattern = 0; pattern <= UINT16_MAX; ++pattern) {
    const auto bits = static_cast<std::uint16_t>(pattern);
    values.push_back(static_cast<float>(decode(half, reinterpret_cast<const std::byte*>(&bits))));
  }
  return values;
}

// PEFT's defaults come first.
std::vector<Arithmetic> ways_to_round(const Merge& merge, const std::vector<DType>& working) {
  constexpr DType kSingle = DType::kF32;
  std::vector<Arithmetic> ways;
  for (const DType type : working) {
    if (!is_half(type) || merge.updates.empty()) {
      ways.push_back({type, type, type, type, type});
      continue;
    }
    // An adapter is kept in float32. Embeddings, convolutions and safe_merge cast its update before they add.
    // low_cpu_mem_usage rounds the adapter to the model's type on the way.
    for (const DType factors : {kSingle, type}) {
      ways.push_back({type, factors, kSingle, kSingle, kSingle});
      if (merge.updates.front().magnitude) continue;
      if (merge.updates.size() > 1) ways.push_back({type, factors, kSingle, kSingle, type});
      if (factors == kSingle) ways.push_back({type, factors, kSingle, type, type});
    }
    // Without autocast_adapter_dtype it has the model's type. Only a CPU then multiplies in float32.
    ways.push_back({type, type, kSingle, type, type});
    ways.push_back({type, type, type, type, type});
  }
  return ways;
}

// Holds a tensor against a merge under one way to round.
class Scan {
 public:
  Scan(const Merge& merge, const Tensor& merged, const Arithmetic& arithmetic)
      : merge_(merge), merged_(merged), arithmetic_(arithmetic), columns_(merge.columns()) {
    for (const Update& update : merge.updates) {
      const bool is_last = &update == &merge.updates.back();
      steps_.emplace_back(update, arithmetic,
                          is_last && !is_half(arithmetic.weights) && !is_half(merged.dtype));
      if (update.magnitude && update.is_transposed) measure_columns();
    }
  }

  Fit run(bool gives_up) {
    Fit total{.working = arithmetic_.weights};
    for_each_block([&](Block& block) {
      const Fit fit = with_vectors(widest_vectors(), [&] {
        for (const MergeStep& step : steps_) {
          step.add(block);
          step.normalise(block);
        }
        return compare(block);
      });
      const std::lock_guard lock(mutex_);
      total.tally.add(fit.tally);
      total.updated += fit.updated;
      total.witnesses += fit.witnesses;
      if (gives_up && !total.holds()) end_ = total.tally.first;
    });
    return total;
  }

 private:
  void for_each_block(const std::function<void(Block&)>& visit) const {
    const auto row_from = [&](std::uint64_t element) { return (element + columns_ - 1) / columns_; };
    const std::uint64_t most_rows = std::max<std::uint64_t>(1, kBlockElements / columns_);
    for_each_piece({{merged_.elements(), merged_.byte_size()}}, [&](const Piece& piece, Buffers&) {
      Block block{.columns = columns_};
      const std::uint64_t last = row_from(piece.first + piece.count);
      for (std::uint64_t row = row_from(piece.first); row < last && row * columns_ < end_; row += most_rows) {
        block.first_row = row;
        block.rows = std::min(most_rows, last - row);
        with_vectors(widest_vectors(), [&] { read(block); });
        visit(block);
      }
    });
  }

  void read(Block& block) const {
    const std::size_t count = block.rows * columns_;
    block.start.resize(count);
    block.merged.resize(count);
    read_numbers(merge_.start, block.first_row * columns_, block.start, block.buffer);
    read_numbers(merged_, block.first_row * columns_, block.merged, block.buffer);
    block.low = block.start;
    round_all(block.low, arithmetic_.weights);
    block.high = block.low;
    block.updated = 0;
  }

  // The norm of a column takes a pass of its own over the rows.
  void measure_columns() {
    std::vector<Squares> sums(columns_);
    for_each_block([&](Block& block) {
      with_vectors(widest_vectors(), [&] {
        for (const MergeStep& step : steps_) {
          step.add(block);
          if (&step != &steps_.back()) step.normalise(block);
        }
      });
      const std::lock_guard lock(mutex_);
      for (std::size_t row = 0; row < block.rows; ++row) {
        for (std::size_t j = 0; j < columns_; ++j) sums[j].add(block, row * columns_ + j);
      }
    });
    steps_.back().set_columns(sums, merged_.elements() / columns_);
  }

  Fit compare(Block& block) const {
    const Rounding loaded(arithmetic_.weights), stored(merged_.dtype);
    round_all(block.low, merged_.dtype);
    round_all(block.high, merged_.dtype);
    const std::size_t count = block.merged.size();
    std::uint64_t witnesses = 0, fitting = 0;
    for (std::size_t i = 0; i < count; ++i) {
      const double low = block.low[i], high = block.high[i], actual = block.merged[i];
      const double unmerged = stored(loaded(block.start[i]));
      witnesses += static_cast<std::uint64_t>(unmerged < low) + static_cast<std::uint64_t>(unmerged > high);
      fitting += static_cast<std::uint64_t>(actual >= low) & static_cast<std::uint64_t>(actual <= high) &
                 static_cast<std::uint64_t>(std::abs(actual) < HUGE_VAL);
    }
    return {fitting == count ? Tally{} : tally_misfits(block), block.updated, witnesses};
  }

  // An infinity or a NaN fits only where the start has it too.
  Tally tally_misfits(const Block& block) const {
    const Rounding stored(merged_.dtype);
    Tally tally;
    for (std::size_t i = 0; i < block.merged.size(); ++i) {
      const double actual = block.merged[i], start = block.start[i];
      const bool is_inside = actual >= block.low[i] && actual <= block.high[i];
      if (std::isfinite(actual) ? is_inside : actual == start || (std::isnan(actual) && std::isnan(start)))
        continue;
      if (tally.misfits++ == 0) tally.first = block.first_row * columns_ + i;
      const double nearest = actual < block.low[i] ? block.low[i] : block.high[i];
      const double gap = std::abs(actual - nearest);
      if (!std::isfinite(gap)) {
        ++tally.non_finite;
        continue;
      }
      tally.absolute = std::max(tally.absolute, gap);
      tally.relative = std::max(tally.relative, gap / std::abs(nearest));
      const double ulps = std::min(std::ceil(gap / stored.ulp_at(nearest)), 0x1p62);
      tally.ulp = std::max(tally.ulp, static_cast<std::uint64_t>(ulps));
    }
    return tally;
  }

  const Merge& merge_;
  const Tensor& merged_;
  Arithmetic arithmetic_;
  std::uint64_t columns_;
  std::vector<MergeStep> steps_;
  std::atomic<std::uint64_t> end_ = UINT64_MAX;  // the elements from here on need no look
  std::mutex mutex_;
};

// The way that fits, or else the one that goes furthest.
std::pair<Arithmetic, Fit> best_way(const Merge& merge, const Tensor& merged,
                                    const std::vector<DType>& working) {
  std::optional<std::pair<Arithmetic, Fit>> best;
  const auto rank = [](const Fit& fit) {
    return std::pair(fit.tally.first / kBlockElements, UINT64_MAX - fit.tally.misfits);
  };
  for (const Arithmetic& way : ways_to_round(merge, working)) {
    const Fit fit = Scan(merge, merged, way).run(true);
    if (fit.holds()) return {way, fit};
    if (!best || rank(fit) > rank(best->second)) best.emplace(way, fit);
  }
  return *best;
}

}  // namespace

void read_numbers(const Tensor& tensor, std::uint64_t first, std::span<double> numbers,
                  std::vector<std::byte>& buffer) {
  const std::span<const std::byte> bytes = tensor.read_elements(first, numbers.size(), buffer);
  if (tensor.dtype == DType::kF32) {
    for (std::size_t i = 0; i < numbers.size(); ++i) numbers[i] = load<float>(bytes.data(), i);
  } else if (is_half(tensor.dtype)) {
    static const std::vector<float> kF16 = values_of(DType::kF16), kBF16 = values_of(DType::kBF16);
    const float* values = (tensor.dtype == DType::kF16 ? kF16 : kBF16).data();
    for (std::size_t i = 0; i < numbers.size(); ++i)
      numbers[i] = values[load<std::uint16_t>(bytes.data(), i)];
  } else {
    decode_all(tensor.dtype, bytes, numbers.data());
  }
}

std::vector<DType> working_types(const Merge& merge, const Tensor& merged) {
  std::vector<DType> types;
  for (const DType type : {merged.dtype, merge.base_type, DType::kF32}) {
    // Between two files of float64, float32 would be a loss.
    const bool is_too_narrow =
        type == DType::kF32 && types == std::vector{DType::kF64} && type != merge.base_type;
    if (!is_too_narrow && std::ranges::find(types, type) == types.end()) types.push_back(type);
  }
  return types;
}

Fit fit_of(const Merge& merge, const Tensor& merged, const std::vector<DType>& working) {
  const auto [way, fit] = best_way(merge, merged, working);
  return fit.holds() ? fit : Scan(merge, merged, way).run(false);
}

std::optional<Fit> exact_fit(const Merge& merge, const Tensor& merged, const std::vector<DType>& working) {
  const Fit fit = best_way(merge, merged, working).second;
  return fit.holds() ? std::optional(fit) : std::nullopt;
}

}  // namespace ckptcheck::peft
