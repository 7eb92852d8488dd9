#pragma once

#include "harness/formats/region.h"
#include "harness/tree/error.h"
#include "harness/tree/tree.h"

namespace ckptcheck {

// The file is in a format that we recognise but do not read. Its bytes may differ while its values are equal.
class UnreadFormat : public Error {
 public:
  UnreadFormat(std::string_view file, std::string_view what)
      : Error("{}: is {}, which this release does not read", file, what), format(what) {}

  std::string format;
};

// A test of integrity that has to read the bytes. It throws an Error if they are damaged.
struct IntegrityCheck {
  std::uint64_t bytes;
  std::function<void()> run;
  bool is_checksum = true;  // otherwise it only parses
};

struct CheckpointFile {
  std::string name;  // relative to the folder
  std::string format;
  std::uint64_t bytes = 0;
  bool has_checksums = false;
  bool unread = false;    // its format is known by name only
  bool suspect = false;   // it may hold weights or training state, but is only bytes to us
  bool unlisted = false;  // it is numbered as a shard, but no index lists it
  bool unused = false;    // the format's own list of files leaves it out, so no loader reads it
};

// Two files or indexes in one folder that each stand for the same model's weights. A loader takes the first.
struct RivalWeights {
  fs::path loaded, ignored;
};

// The format of a file that we cannot parse. It is one opaque leaf.
inline constexpr std::string_view kBytesFormat = "bytes";

// An opened file or folder: its tree, and what it says besides.
struct Checkpoint {
  std::string format;
  Tree tree;
  Value::Table metadata;  // a header's key-value pairs; in a folder, each key starts with its file's name
  std::vector<IntegrityCheck> checks;
  std::vector<CheckpointFile> files;
  Words notes;
  fs::path folder;  // what the names of a folder's files are relative to
  Words empty_folders;
  std::vector<RivalWeights> rivals;
  bool is_folder = false;
  bool is_branch = false;        // the tree is only a part of what the files hold
  bool joins_with_dots = false;  // its writer flattened nested containers, with dots where we put slashes
  Tree python_types;             // of its pickles: python_types.h

  // Moves in what another holds, with its leaves under `key` and its metadata under `file`.
  void take(Checkpoint other, std::string_view key, std::string_view file);

  // Holds its tensors, with every view and every shared reference written out, against its files.
  void require_proportionate() const;
};

// Throws a LimitError if a few stored bytes stand for so many that reading them would never end.
void require_proportionate(double content, std::uint64_t stored, std::string_view what);

}  // namespace ckptcheck
