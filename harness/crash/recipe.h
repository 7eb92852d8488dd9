#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace ckptcheck::crash {

struct Loss {
  enum class Kind {
    kUndone,  // an operation on a folder's entries, by its number; every other kind is about a node
    // What was written to a file since its last sync:
    kLost,
    kEmptied,  // lost, but for the truncation before it
    kCut,
    kZeroed,
    kHoled,  // zeroed in its middle third
    // Damage:
    kDeleted,
    kTruncated,  // to `amount` bytes
    kFlipped,    // bit number `amount`
  };

  Kind kind;
  std::uint64_t subject;
  std::uint64_t amount = 0;

  bool is_of_data() const { return kind >= Kind::kLost && kind <= Kind::kHoled; }
};

// How a state comes about from a recording.
struct Recipe {
  std::size_t after = 0;  // operations
  bool torn = false;      // and half of the write that follows them
  std::vector<Loss> losses;

  // "12", "12,torn", "38,undone=3,zeroed=7", "0,flipped=5:8193".
  std::string text() const;
};

Recipe read_recipe(std::string_view text);

}  // namespace ckptcheck::crash
