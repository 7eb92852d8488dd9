#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>

#include "harness/formats/file.h"
#include "harness/launch/command.h"

namespace ckptcheck {

// Tells whether the files of a checkpoint were written or replaced: each has its time in two parts, its size
// and its inode.
using Stamps = std::map<fs::path, std::array<std::int64_t, 4>>;

struct Saved {
  fs::path relative;                 // to the output folder; "." is that folder
  std::optional<std::int64_t> step;  // if its name has one
  Stamps stamps;

  std::uint64_t bytes() const;
  bool operator==(const Saved&) const = default;
};

// Says where the bytes are that a running trainer sees at a path, if that may be elsewhere.
using Locate = std::function<fs::path(const fs::path&)>;

// A trainer file's `checkpoint`: a path in which `{step}` matches the step, padded or not, `{number}` any
// other number, and `*` any text.
class CheckpointPattern {
 public:
  // `except` is a file that is no part of any checkpoint, relative to the output folder like the pattern.
  CheckpointPattern(const std::string& pattern, std::optional<std::string> except, Locate locate = {});

  // Whether every save goes to the same path.
  bool is_fixed() const;
  // Whether the path has the step.
  bool is_numbered() const { return spelt(0) != spelt(1); }
  // For messages, and for a path that does not exist yet.
  fs::path spelt(std::int64_t step) const;

  // The checkpoints in `out` that hold a file. The folder may be changing.
  std::vector<Saved> find(const fs::path& out) const;
  // All that matches, even if it is empty or a link to nothing.
  std::vector<fs::path> paths_in(const fs::path& out) const;
  // The placeholders through which a resume can be told of a checkpoint. Its run folder is the innermost one
  // whose name varies, or else the one that holds it.
  Placeholders names_of(const fs::path& relative, const fs::path& out) const;
  // The one that a restart script would take: the highest step, or the latest, even if it is empty.
  std::optional<Saved> newest(const fs::path& out) const;
  // Gives copied checkpoints change times in the order of their modification times, as the originals had.
  void order_change_times(const fs::path& out) const;

 private:
  std::vector<Saved> names_in(const fs::path& out) const;  // without their stamps
  std::vector<Saved> matches_in(const fs::path& out) const;
  void add_stamps(const fs::path& path, const fs::path& except, Stamps& stamps, int depth = 0) const;
  fs::path located(const fs::path& path) const { return locate_ ? locate_(path) : path; }

  fs::path pattern_;
  std::optional<std::string> except_;
  Locate locate_;
};

// The path that a checkpoint would have at another step, padded as it is.
fs::path respelt(const Saved& example, std::int64_t step);

// The latest checkpoint that is new or was changed, if any is. With a `step`, one that is named after another
// does not count.
std::optional<Saved> latest_change(const std::vector<Saved>& before, const std::vector<Saved>& after,
                                   std::optional<std::int64_t> step = std::nullopt);

}  // namespace ckptcheck
