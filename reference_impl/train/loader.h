#pragma once

#include <string>

#include "reference_impl/train/data.h"
#include "reference_impl/train/settings.h"

namespace ckptcheck::reference {

// Cuts the tokens into sequences and serves them in a new order each epoch, dropping a last short batch. With
// a shuffle buffer it instead streams them in the file's order, round and round, and serves random ones from
// the buffer. Task t predicts the token t + 1 places ahead.
class Loader {
 public:
  // All that a loader remembers: the order is a function of the seed and the epoch.
  struct Position {
    std::int64_t seed = 0;
    std::int64_t epoch = 0;
    std::int64_t cursor = 0;           // sequences read in this epoch
    std::vector<std::int64_t> buffer;  // those that were read and wait to be served
  };

  Loader(Data data, const Settings& settings, int tasks, std::int64_t seed);

  Batch next(int task);
  // The same batch whatever the position, for evaluation.
  Batch probe(int task) const;

  std::int64_t sequences() const { return sequences_; }
  // Whether the next batch starts a new epoch.
  bool is_exhausted() const { return position_.cursor + batch_size_ > sequences_; }
  const Position& position() const { return position_; }
  void seek(const Position& position);

  // Identifies the sequences. A position means nothing in other data.
  const std::string& fingerprint() const { return fingerprint_; }

 private:
  std::int64_t draw_from_buffer();
  Batch gather(const std::int64_t* indices, int task) const;

  Data data_;
  int batch_size_;
  int length_;
  std::int64_t buffer_size_;
  std::int64_t sequences_;
  std::string fingerprint_;
  Position position_;
  std::vector<std::int64_t> order_;
};

std::string hash_of(const Batch& batch);

}  // namespace ckptcheck::reference
