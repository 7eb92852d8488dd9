#include <algorithm>
#include <cstring>
#include <set>

#include "harness/formats/store.h"
#include "harness/record/metrics/readers.h"
#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

// Puts version_9 before version_10.
bool is_named_earlier(const fs::path& one, const fs::path& other) {
  return ::strverscmp(one.c_str(), other.c_str()) < 0;
}

std::vector<fs::path> sorted_entries(const fs::path& folder) {
  std::vector<fs::path> entries = entries_now(folder);
  std::ranges::sort(entries, is_named_earlier);
  return entries;
}

// Only `*` is special, and as in a shell it does not match a leading dot.
std::vector<fs::path> matches_in(const fs::path& folder, const std::string& part) {
  if (part.find('*') == std::string::npos) return {folder / part};
  std::string glob;
  for (const std::string_view piece : split_after(part, "*"))
    glob += piece.ends_with('*') ? glob_for(piece.substr(0, piece.size() - 1)) + "*" : glob_for(piece);
  std::vector<fs::path> entries = sorted_entries(folder);
  std::erase_if(entries, [&](const fs::path& entry) {
    const std::string name = entry.filename().string();
    return (name.starts_with('.') && !part.starts_with('.')) || !glob_matches(glob, name);
  });
  return entries;
}

// The rest of its name, if the name has such a word.
std::optional<Words> name_without(const fs::path& path, bool (*is_word)(std::string_view)) {
  Words words = metrics::words_of(path.filename().string());
  return std::erase_if(words, is_word) > 0 ? std::optional(words) : std::nullopt;
}

class Finder {
 public:
  void add(const fs::path& path) {
    const StoreEntry entry = entry_at(path);
    if (entry.kind == StoreEntry::Kind::kMissing || !seen_.insert(resolved_path(path)).second) return;
    if (entry.kind == StoreEntry::Kind::kFolder) return add_event_files(path);
    files_.emplace_back(entry.modified, path);
  }

  std::vector<fs::path> oldest_first(const fs::path& out) {
    std::ranges::sort(files_, [](const auto& one, const auto& other) {
      return one.first != other.first ? one.first < other.first : is_named_earlier(one.second, other.second);
    });
    std::vector<fs::path> paths;
    paths.reserve(files_.size());
    for (const auto& [time, path] : files_) paths.push_back(path.lexically_relative(out).lexically_normal());
    return paths;
  }

 private:
  // Keras and add_scalars write the same tag to train/ and to validation/, so only the folder tells them
  // apart. A folder with no such twin may be a run that is merely called "test".
  void add_event_files(const fs::path& folder) {
    const std::vector<fs::path> entries = sorted_entries(folder);
    std::set<std::optional<Words>> training;
    for (const fs::path& entry : entries) {
      if (auto rest = name_without(entry, metrics::is_training_word); rest && is_folder(entry))
        training.insert(std::move(rest));
    }
    for (const fs::path& entry : entries) {
      if (is_folder(entry) ? !training.contains(name_without(entry, metrics::is_evaluation_word))
                           : metrics::is_named_as_event_file(entry))
        add(entry);
    }
  }

  std::set<fs::path> seen_;  // a link such as `latest` leads to a log again, or in a circle
  std::vector<std::pair<double, fs::path>> files_;
};

}  // namespace

std::vector<fs::path> find_logs(const fs::path& out, const std::string& place) {
  std::vector<fs::path> paths{out};
  const fs::path relative =
      fs::path(place).is_absolute() ? fs::path(place).lexically_relative(out) : fs::path(place);
  for (const fs::path& part : relative) {
    std::vector<fs::path> deeper;
    for (const fs::path& path : paths) {
      for (fs::path& match : matches_in(path, part.string())) deeper.push_back(std::move(match));
    }
    paths = std::move(deeper);
  }
  Finder finder;
  for (const fs::path& path : paths) finder.add(path);
  return finder.oldest_first(out);
}

}  // namespace ckptcheck
