#include "reference_impl/train/loader.h"

#include <numeric>

#include "harness/formats/hash.h"
#include "reference_impl/backend/formulas.h"

namespace ckptcheck::reference {

Loader::Loader(Data data, const Settings& settings, int tasks, std::int64_t seed)
    : data_(std::move(data)),
      batch_size_(static_cast<int>(settings.batch_size)),
      length_(static_cast<int>(settings.seq_len)) {
  if (const auto* fixed = std::get_if<Batch>(&data_)) {
    sequences_ = batch_size_ = fixed->size;
    length_ = fixed->length;
    fingerprint_ = hash_of(*fixed);
  } else {
    const Tokens& tokens = std::get<Tokens>(data_);
    sequences_ = (std::ssize(tokens) - tasks) / length_;
    if (sequences_ < batch_size_) {
      throw Error(
          "the data has {} tokens, too few for a batch of {} x {}; lower --batch-size or --seq-len, or give "
          "more with --text or --tokens",
          tokens.size(), batch_size_, length_);
    }
    Hasher hasher;
    hasher.add(std::as_bytes(std::span(tokens)));
    fingerprint_ = hasher.hex();
  }
  fingerprint_ = fmt::format("{} x {} tokens, {}", sequences_, length_, fingerprint_);
  seek({seed, 0, 0});
}

void Loader::seek(const Position& position) {
  position_ = position;
  order_.resize(sequences_);
  std::iota(order_.begin(), order_.end(), 0);
  // std::shuffle's order differs between standard libraries.
  const RandomState random{static_cast<std::uint64_t>(position.seed),
                           static_cast<std::uint64_t>(position.epoch)};
  for (std::uint64_t last = order_.size() - 1; last > 0; --last) {
    const RandomBits bits = random_bits(random, kShuffleStream, last);
    std::swap(order_[last], order_[(std::uint64_t{bits.word[0]} << 32U | bits.word[1]) % (last + 1)]);
  }
}

Batch Loader::next(int task) {
  if (position_.cursor + batch_size_ > sequences_) seek({position_.seed, position_.epoch + 1, 0});
  const std::int64_t* indices = &order_[position_.cursor];
  position_.cursor += batch_size_;
  return gather(indices, task);
}

Batch Loader::probe(int task) const {
  std::vector<std::int64_t> first(batch_size_);
  std::iota(first.begin(), first.end(), 0);
  return gather(first.data(), task);
}

Batch Loader::gather(const std::int64_t* indices, int task) const {
  if (const auto* fixed = std::get_if<Batch>(&data_)) return *fixed;
  Batch batch{batch_size_, length_, {}, {}};
  for (int row = 0; row < batch_size_; ++row) {
    const auto start = std::get<Tokens>(data_).begin() + indices[row] * length_;
    batch.inputs.insert(batch.inputs.end(), start, start + length_);
    batch.targets.insert(batch.targets.end(), start + task + 1, start + task + 1 + length_);
  }
  return batch;
}

std::string hash_of(const Batch& batch) {
  Hasher hasher;
  hasher.add(std::as_bytes(std::span(batch.inputs)));
  hasher.add(std::as_bytes(std::span(batch.targets)));
  return hasher.hex();
}

}  // namespace ckptcheck::reference
