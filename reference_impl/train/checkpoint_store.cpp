#include "reference_impl/train/checkpoint_store.h"

#include "harness/formats/manifest.h"

namespace ckptcheck::reference {
namespace {

constexpr std::string_view kPrefix = "checkpoint-";

bool verifies(const fs::path& folder) {
  try {
    read_checkpoint(folder);
    return true;
  } catch (const Error&) {
    return false;
  }
}

// The manifest goes last, so that a later rotation finishes what a crash interrupted.
void remove_checkpoint(const fs::path& folder) {
  for (const std::string& name : checkpoint_files()) fs::remove(folder / name);
  fs::remove(folder / kManifestFile);
  std::error_code not_empty;
  fs::remove(folder, not_empty);
}

}  // namespace

fs::path CheckpointStore::folder_of(std::int64_t step) const {
  return out / fmt::format("{}{}", kPrefix, step);
}

std::map<std::int64_t, fs::path> list_checkpoints(const fs::path& out) {
  constexpr std::size_t kMostDigits = 18;
  std::map<std::int64_t, fs::path> found;
  for (const fs::path& entry : entries_now(out)) {
    const std::string name = entry.filename().string();
    const std::string digits = name.starts_with(kPrefix) ? name.substr(kPrefix.size()) : "";
    if (!is_digits(digits) || digits.size() > kMostDigits || !fs::is_directory(entry)) continue;
    if (const std::int64_t step = std::stoll(digits); std::to_string(step) == digits) found[step] = entry;
  }
  return found;
}

void remove_older(const fs::path& out, std::int64_t step, std::int64_t spared) {
  const auto all = list_checkpoints(out);
  for (auto each = std::make_reverse_iterator(all.lower_bound(step)); each != all.rend(); ++each) {
    const fs::path& folder = each->second;
    if (fs::is_symlink(folder) || !is_sealed(folder)) continue;
    if (spared == 0) {
      remove_checkpoint(folder);
    } else if (verifies(folder)) {
      --spared;
    }
  }
}

void store_checkpoint(const Checkpoint& checkpoint, const CheckpointStore& store, std::int64_t step) {
  write_checkpoint(checkpoint, store.folder_of(step), store.disk);
  if (store.keep == 0) return;
  remove_older(store.out, step, store.keep - 1);
  store.disk.sync_folder(store.out);
}

void set_later_aside(const fs::path& out, std::int64_t step) {
  const auto all = list_checkpoints(out);
  fs::path aside;
  for (auto each = all.upper_bound(step); each != all.end(); ++each) {
    if (!verifies(each->second)) continue;
    if (aside.empty()) aside = make_unique_folder(out / "abandoned-");
    fs::rename(each->second, aside / each->second.filename());
    fmt::print(stderr, "note: moved {} into {}\n", printable(each->second.string()),
               printable(aside.string()));
  }
}

std::optional<Checkpoint> read_newest_checkpoint(const fs::path& out) {
  // A folder that cannot be listed must not pass for an empty one.
  if (fs::exists(out)) File::open(out);
  const auto all = list_checkpoints(out);
  const std::map<std::int64_t, fs::path, std::greater<>> newest_first(all.begin(), all.end());
  for (const auto& [step, folder] : newest_first) {
    try {
      return read_checkpoint(folder);
    } catch (const Error& error) {
      fmt::print(stderr, "warning: passing over step {}: {}\n", step, printable(error.what()));
    }
  }
  if (all.empty()) return std::nullopt;
  throw Error("{}: has {}, but none is complete; move them away to start afresh", out.string(),
              counted(std::ssize(all), "checkpoint"));
}

}  // namespace ckptcheck::reference
