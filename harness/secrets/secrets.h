#pragma once

#include <bitset>
#include <set>
#include <shared_mutex>
#include <unordered_map>

#include "harness/tree/text.h"
#include "harness/tree/value.h"

// Masking, which all output passes through: docs/trainer-files.md.
namespace ckptcheck {

inline constexpr std::string_view kMask = "***";

// The values that are known to be secret; sources.h finds them. Thread-safe.
class Secrets {
 public:
  void add(std::string_view value);

  // Puts kMask in place of each known value, also one that is escaped or cut short, and of whatever is a
  // credential by its form.
  std::string masked_text(std::string_view text) const;

  // The same for each string of a report or a trace. Its structure and our own vocabulary stay as they are,
  // and so do the fields named in `verbatim`.
  Value masked(Value value, const Words& verbatim = {}) const;

  // Whether a known value that would not occur by chance lies in bytes of any kind.
  bool occurs_in(std::string_view bytes) const;

 private:
  // A value that could be an ordinary word or number must not be masked wherever it occurs.
  enum class Reach { kNamedOrQuoted, kWholeWord, kAnywhere };
  using Spans = std::vector<std::pair<std::size_t, std::size_t>>;

  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  void add_spelling(std::string_view value);
  void add_piece(std::string_view piece, Reach reach);
  void find_pieces(std::string_view text, Spans& spans) const;
  void find_stubs(std::string_view text, Spans& spans) const;
  Spans spans_in(std::string_view text, int layers) const;
  bool is_known(std::string_view value) const;
  void mask(Value& value, std::string_view field, bool is_ours, const Words& verbatim) const;

  mutable std::shared_mutex mutex_;
  std::set<std::string, std::less<>> values_;
  // Each short value, and each run of a few bytes in a longer one.
  std::unordered_map<std::string, Reach, Hash, std::equal_to<>> pieces_;
  std::vector<std::bitset<16>> piece_sizes_;          // by a piece's first two bytes
  std::set<std::string, std::less<>> heads_, tails_;  // what an abbreviation may leave
  Words huge_;                                        // too long to be cut into pieces
};

// Those of this process.
Secrets& known_secrets();

}  // namespace ckptcheck
