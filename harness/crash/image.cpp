#include "harness/crash/image.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <ranges>
#include <set>

#include "harness/formats/hash.h"
#include "harness/tree/error.h"

namespace ckptcheck::crash {
namespace {

// Copies a write, of which the bytes from `zero_from` to `zero_to` come out as zeros.
void copy_write(const Operation& write, std::uint64_t size, const File& data, File& file,
                std::int64_t zero_from, std::int64_t zero_to) {
  constexpr std::uint64_t kChunk = 1 << 20;
  std::vector<std::byte> buffer(std::min(size, kChunk));
  for (std::uint64_t done = 0; done < size; done += kChunk) {
    const std::span chunk = std::span(buffer).first(std::min(size - done, kChunk));
    data.read(write.stored + done, chunk);
    const auto within = [&](std::int64_t byte) {
      return chunk.begin() +
             std::clamp<std::int64_t>(byte - static_cast<std::int64_t>(done), 0, std::ssize(chunk));
    };
    std::fill(within(zero_from), within(zero_to), std::byte{0});
    file.write_at(write.offset + done, chunk);
  }
}

void build_file(const Item& item, const File& data, const fs::path& path) {
  const auto is = [&](Loss::Kind kind) { return item.loss && item.loss->kind == kind; };
  const auto bytes_of = [](const Operation* change) {
    return change->action == Action::kWrite ? static_cast<std::int64_t>(change->size) : 0;
  };
  // The zeroed range, in the bytes of all the writes end to end.
  std::int64_t zero_from = 0;
  std::int64_t harmed = 0;
  for (std::size_t i = 0; i < item.changes.size(); ++i)
    (i + item.unsynced < item.changes.size() ? zero_from : harmed) += bytes_of(item.changes[i]);
  const std::int64_t spared = is(Loss::Kind::kHoled) ? harmed / 3 : 0;
  std::int64_t zero_to = zero_from + harmed - spared;
  zero_from += spared;

  File file = File::create(path);
  for (const Operation* change : item.changes) {
    if (change->action == Action::kResize) {
      fs::resize_file(path, change->size);
    } else {
      copy_write(*change, change->size, data, file, zero_from, zero_to);
    }
    zero_from -= bytes_of(change);
    zero_to -= bytes_of(change);
  }
  if (item.partial != nullptr) copy_write(*item.partial, item.partial_size, data, file, 0, 0);
  if (is(Loss::Kind::kTruncated)) fs::resize_file(path, std::min(item.loss->amount, file.size()));
  if (is(Loss::Kind::kFlipped)) {
    std::array<std::byte, 1> byte{};
    File::open(path).read(item.loss->amount / 8, byte);
    byte[0] ^= std::byte{1} << (item.loss->amount % 8);
    file.write_at(item.loss->amount / 8, byte);
  }
}

// A little in the past, so that even a coarse clock gives a later time to what the resume writes.
void set_time(const fs::path& path, std::int64_t time) {
  using namespace std::chrono;
  const nanoseconds when = std::max<nanoseconds>(nanoseconds(time) - 2s, 0s);
  const timespec stamp{duration_cast<seconds>(when).count(), (when % 1s).count()};
  const std::array both{stamp, stamp};
  ::utimensat(AT_FDCWD, path.c_str(), both.data(), AT_SYMLINK_NOFOLLOW);
}

// Pipes and sockets hold nothing, so they count as absent.
std::string summary_of(const fs::path& path, bool with_content) {
  const fs::file_status status = fs::symlink_status(path);
  if (fs::is_symlink(status)) return "link to " + fs::read_symlink(path).string();
  if (fs::is_regular_file(status)) return with_content ? "file " + hash_of(file_bytes(path)) : "file";
  return fs::is_directory(status) ? "folder" : "";
}

std::optional<std::string> difference_under(const fs::path& top, const fs::path& built, const fs::path& real,
                                            const std::string& log) {
  std::set<fs::path> paths;
  for (const fs::path& side : {built, real}) {
    for (const fs::path& entry : entries_now(side / top)) paths.insert(top / entry.filename());
  }
  for (const fs::path& path : paths) {
    const std::string ours = summary_of(built / path, path != log);
    const std::string theirs = summary_of(real / path, path != log);
    if (ours != theirs) {
      return fmt::format("{} {}", path.string(),
                         ours.empty()     ? "was made unseen"
                         : theirs.empty() ? "was removed unseen"
                                          : "has other content than was seen to be written");
    }
    if (ours != "folder") continue;
    if (auto found = difference_under(path, built, real, log)) return found;
  }
  return std::nullopt;
}

}  // namespace

Digest digest_of(Digest before, std::string_view text, std::uint64_t a, std::uint64_t b) {
  const std::array<std::uint64_t, 4> parts{before, XXH3_64bits(text.data(), text.size()), a, b};
  return XXH3_64bits(parts.data(), sizeof parts);
}

bool is_under(std::string_view path, std::string_view top) {
  return top == "." || (path.starts_with(top) && (path.size() == top.size() || path[top.size()] == '/'));
}

Digest digest_of(const Image& image, const std::function<std::string(const std::string&)>& name_for) {
  Digest sum = 0;  // in no order, since other names sort otherwise
  for (const auto& [path, item] : image) {
    const std::string name = name_for ? name_for(path) : path;
    if (!name.empty()) sum += digest_of(item.digest, name, static_cast<std::uint64_t>(item.made_by));
  }
  return sum;
}

bool has_copy(const Image& image, const std::string& where, const Image& model, const std::string& path) {
  bool any = false;
  for (const auto& [name, item] : model) {
    if (!is_under(name, path)) continue;
    const auto found = image.find(path == "." ? name : where + name.substr(path.size()));
    if (found == image.end() || found->second.made_by != item.made_by || found->second.digest != item.digest)
      return false;
    any = true;
  }
  return any;
}

void build(const Image& image, const fs::path& data, const fs::path& folder) {
  const File bytes = File::open(data);
  const fs::file_status found = fs::symlink_status(folder);
  if (fs::exists(found) && !(fs::is_directory(found) && fs::is_empty(folder)))
    throw Error("{}: a crash state is built only in a new or an empty folder", folder.string());
  fs::create_directories(folder);
  std::map<NodeId, fs::path> files;
  for (const auto& [name, item] : image) {
    const fs::path path = folder / name;
    // Where the file system ignores case, this name may be that of a link that was just made.
    if (fs::exists(fs::symlink_status(path)))
      throw Error("{}: this file system takes two of the state's names for one", path.string());
    if (item.is_folder()) {
      fs::create_directory(path);
    } else if (item.made_by == Action::kSymlink) {
      fs::create_symlink(item.link, path);
    } else if (const auto [first, is_new] = files.emplace(item.node, path); is_new) {
      build_file(item, bytes, path);
    } else {
      fs::create_hard_link(first->second, path);
    }
  }
  // Children first, since a folder's permissions may bar the way to them.
  for (const auto& [name, item] : std::views::reverse(image)) {
    set_time(folder / name, item.time);
    if (item.made_by != Action::kSymlink) fs::permissions(folder / name, static_cast<fs::perms>(item.mode));
  }
}

std::optional<std::string> first_difference(const fs::path& built, const fs::path& real,
                                            const std::string& log) {
  return difference_under("", built, real, log);
}

}  // namespace ckptcheck::crash
