#pragma once

#include <cstdint>

#include "harness/tree/error.h"

// The limits on a tree: docs/formats.md. A reader applies them before it builds what would break them.
namespace ckptcheck {

inline constexpr std::uint64_t kMostKeys = 20'000'000;
inline constexpr std::uint64_t kMostKeyBytes = std::uint64_t{4} << 30U;  // of all keys together

// Its message is only the cause. Whoever opened the file adds that.
class LimitError : public Error {
 public:
  using Error::Error;
};

// How large a tree would be. It is counted in floats, since shared references multiply past any integer.
struct TreeSize {
  double keys = 0;
  double key_bytes = 0;

  // Counts a branch under a name of that length.
  void add(const TreeSize& branch, std::size_t name_size);
  void require_within_limits() const;  // throws a LimitError
};

}  // namespace ckptcheck
