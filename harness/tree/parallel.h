#pragma once

#include <array>

#include "harness/tree/tensor.h"

namespace ckptcheck {

// Hears how many bytes of a long read are done. Calls never overlap. It may be empty.
using Meter = std::function<void(std::uint64_t done, std::uint64_t total)>;

// Something to be read. It is cut between blocks of elements, unless it has to be read in one go.
struct Job {
  std::uint64_t elements;
  std::uint64_t bytes;
  bool whole = false;
};

struct Piece {
  std::size_t job;
  std::uint64_t first, count;  // elements
};

// A thread's own buffers, which it keeps from piece to piece.
using Buffers = std::array<std::vector<std::byte>, 2>;

// Calls `work` on every piece, of a few MiB each, from a few threads if there is enough to do. The first
// exception stops the rest and is thrown again here.
void for_each_piece(const std::vector<Job>& jobs, const std::function<void(const Piece&, Buffers&)>& work,
                    const Meter& meter = {});

unsigned usable_cores();

}  // namespace ckptcheck
