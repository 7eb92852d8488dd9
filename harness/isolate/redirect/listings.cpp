#include "harness/isolate/redirect/listings.h"

#include <dirent.h>

#include <cerrno>
#include <cstddef>
#include <cstring>

namespace ckptcheck::isolate {

// A position in such a listing is a number of entries.
std::optional<Listings::Piece> Listings::next(const syscalls::StoppedCall& stop, const Entry& folder,
                                              const View& view) {
  if (!view.is_merged(folder)) return std::nullopt;
  const auto descriptor = static_cast<int>(stop.argument(0));
  const std::pair key(syscalls::status_number(stop.thread(), "Tgid"), descriptor);
  Piece piece{.position = stop.opened(descriptor).position};
  if (piece.position == 0) {
    const std::map<std::string, View::Listed> entries = view.list(folder);
    open_[key] = {folder.path, {entries.begin(), entries.end()}};
  }
  // The kernel goes on with a listing that it began before the folder was changed.
  const auto listing = open_.find(key);
  if (listing == open_.end() || listing->second.folder != folder.path) return std::nullopt;
  const auto& entries = listing->second.entries;
  for (; piece.position < entries.size(); ++piece.position) {
    const auto& [name, listed] = entries[piece.position];
    constexpr std::size_t kHeader = offsetof(dirent64, d_name);
    const std::size_t size =
        (kHeader + name.size() + alignof(dirent64)) / alignof(dirent64) * alignof(dirent64);
    if (piece.records.size() + size > static_cast<unsigned>(stop.argument(2))) {
      if (piece.records.empty()) throw Refusal(EINVAL);
      break;
    }
    const dirent64 header{listed.inode, static_cast<off64_t>(piece.position + 1),
                          static_cast<std::uint16_t>(size), listed.type};
    std::string record(size, '\0');
    std::memcpy(record.data(), &header, kHeader);
    piece.records += record.replace(kHeader, name.size(), name);
  }
  return piece;
}

}  // namespace ckptcheck::isolate
