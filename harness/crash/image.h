#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>

#include "harness/crash/operation.h"
#include "harness/crash/recipe.h"

// A state of the output folder, described without its bytes.
namespace ckptcheck::crash {

// Equal digests mean equal content. Equal content that was written in other pieces has other digests.
using Digest = std::uint64_t;
Digest digest_of(Digest before, std::string_view text, std::uint64_t a = 0, std::uint64_t b = 0);

struct Item {
  Action made_by = Action::kCreate;  // or kMakeFolder, or kSymlink
  NodeId node = kElsewhere;
  Digest digest = 0;
  std::int64_t time = 0;
  std::string_view link;
  unsigned mode = 0;

  // A file's content: these changes, the last `unsynced` of them harmed by a loss, then a part of one more.
  std::span<const Operation* const> changes;
  std::size_t unsynced = 0;
  const Operation* partial = nullptr;
  std::uint64_t partial_size = 0;
  std::optional<Loss> loss;

  bool is_folder() const { return made_by == Action::kMakeFolder; }
};

// By path from the root. It points into the replay that made it.
using Image = std::map<std::string, Item>;

// Whether `path` is `top` or lies under it. "." is above all.
bool is_under(std::string_view path, std::string_view top);

// `name_for` gives the name under which a path counts, or nothing if it does not.
Digest digest_of(const Image& image, const std::function<std::string(const std::string&)>& name_for = {});

// Whether `image` has, at `where`, all that `model` has at `path`.
bool has_copy(const Image& image, const std::string& where, const Image& model, const std::string& path);

// Makes the files in a folder that does not exist or is empty. `data` holds the bytes of the writes.
void build(const Image& image, const fs::path& data, const fs::path& folder);

// The first path at which two real folders differ, and how. The content of `log` does not count.
std::optional<std::string> first_difference(const fs::path& built, const fs::path& real,
                                            const std::string& log);

}  // namespace ckptcheck::crash
