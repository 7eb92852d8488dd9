#include "reference_impl/train/loader.h"

#include <numeric>

#include "harness/formats/hash.h"
#include "reference_impl/backend/formulas.h"

namespace ckptcheck::reference {
namespace {

// The epoch's draw of that number, below `count`. std::shuffle's order differs between standard libraries.
std::uint64_t random_index(const Loader::Position& position, std::uint64_t draw, std::uint64_t count) {
  const RngState rng{static_cast<std::uint64_t>(position.seed), static_cast<std::uint64_t>(position.epoch)};
  const RandomBits bits = random_bits(rng, kShuffleStream, draw);
  return (std::uint64_t{bits.word[0]} << 32U | bits.word[1]) % count;
}

}  // namespace

Loader::Loader(Data data, const Settings& settings, int tasks, std::int64_t seed)
    : data_(std::move(data)),
      batch_size_(static_cast<int>(settings.batch_size)),
      length_(static_cast<int>(settings.seq_len)),
      buffer_size_(settings.shuffle_buffer) {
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
  if (buffer_size_ > 0) return;
  order_.resize(sequences_);
  std::iota(order_.begin(), order_.end(), 0);
  for (std::uint64_t last = order_.size() - 1; last > 0; --last)
    std::swap(order_[last], order_[random_index(position, last, last + 1)]);
}

std::int64_t Loader::draw_from_buffer() {
  std::vector<std::int64_t>& buffer = position_.buffer;
  while (std::ssize(buffer) < buffer_size_) {
    position_.epoch += position_.cursor / sequences_;
    position_.cursor %= sequences_;
    buffer.push_back(position_.cursor++);
  }
  std::swap(buffer.back(), buffer[random_index(position_, position_.cursor, buffer.size())]);
  const std::int64_t drawn = buffer.back();
  buffer.pop_back();
  return drawn;
}

Batch Loader::next(int task) {
  if (buffer_size_ > 0) {
    std::vector<std::int64_t> drawn(batch_size_);
    for (std::int64_t& index : drawn) index = draw_from_buffer();
    return gather(drawn.data(), task);
  }
  if (is_exhausted()) seek({position_.seed, position_.epoch + 1, 0});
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
  Batch batch{batch_size_, length_, {}, {}, {indices, indices + batch_size_}};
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
