#include "harness/audit/saves.h"

#include <re2/re2.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <set>

#include "harness/audit/file_groups.h"
#include "harness/formats/disk.h"
#include "harness/formats/store.h"
#include "harness/tree/error.h"
#include "harness/tree/glob.h"

namespace ckptcheck::audit {
namespace {

constexpr int kDeepest = 10;

struct Entries {
  Words files, folders, dangling;
};

Entries entries_of(const fs::path& folder) {
  Entries entries;
  for (const StoreEntry& entry : list_now(folder)) {
    std::string name = entry.path.filename().string();
    if (name.starts_with("._")) continue;  // macOS's
    if (entry.kind == StoreEntry::Kind::kFolder) {
      entries.folders.push_back(std::move(name));
    } else if (entry.kind == StoreEntry::Kind::kFile) {
      entries.files.push_back(std::move(name));
    } else if (entry.kind == StoreEntry::Kind::kMissing && entry.is_link) {
      entries.dangling.push_back(std::move(name));
    }
  }
  for (Words* names : {&entries.files, &entries.folders, &entries.dangling}) std::ranges::sort(*names);
  return entries;
}

bool has_any(const Words& names, const Words& globs) {
  return std::ranges::any_of(names, [&](const std::string& name) { return any_glob_matches(globs, name); });
}

bool belongs_to_a_tool(const std::string& folder) {
  return any_glob_matches(
      {".git", ".hydra", ".cache", ".*venv", "venv", "wandb", "__pycache__", "node_modules", "site-packages",
       ".ipynb_checkpoints", "models--*", "datasets--*", "ckptcheck-scratch-*"},
      folder);
}

bool is_log(const std::string& file) {
  return any_glob_matches({"*tfevents*", "*.csv", "*.tsv", "*.jsonl", "*.ndjson", "*metrics*.json",
                           "*log*.json", "*history*.json", "log.txt"},
                          file);
}

bool is_pointer(const std::string& file) {
  static const RE2 kName(R"((latest|last|best)([-_](checkpoint|ckpt|checkpointed_iteration))?(\.txt)?)");
  return RE2::FullMatch(file, kName);
}

bool is_orbaxs(const Entries& entries) {
  return has_any(entries.files, {"_CHECKPOINT_METADATA", "_METADATA", "manifest.ocdbt"});
}

// Files that only the folder of one save has.
bool has_marks_of_a_save(const Entries& entries) {
  return is_orbaxs(entries) ||
         has_any(entries.files, {".metadata", "*.distcp", "random_states_[0-9]*.pkl", "rng_state*.pth",
                                 "model_index.json", "*mp_rank_*_states.pt"});
}

bool is_named_as_a_save(const Name& name) {
  return name.is_counted || name.series == "# " || name.series.ends_with(".ckpt") ||
         (name.likelihood == Likelihood::kSure && (name.is_tagged || !name.numbers.empty()));
}

// Whether a folder has saves of its own, as best/epoch=3.ckpt or 2024/last.pt.
bool holds_saves(const Name& own, const Entries& entries) {
  if (is_orbaxs(entries)) return false;  // its folders are named after its items or its arrays
  const bool is_marked = has_marks_of_a_save(entries);
  const auto is_a_save = [&](const std::string& entry, bool is_folder) {
    if (entry.starts_with("global_step") && (is_marked || own.is_counted || own.is_tagged)) return false;
    if (entry.starts_with("custom_checkpoint_") || (is_marked && !is_folder)) return false;
    const Name name = parse_name(entry, is_folder);
    if (name.likelihood != Likelihood::kSure || name.has_rank) return false;
    if (name.numbers.empty()) return name.is_tagged && !own.is_tagged && own.likelihood != Likelihood::kSure;
    const bool has_own_number = std::ranges::find_first_of(name.numbers, own.numbers) != name.numbers.end();
    return !has_own_number && (name.is_counted || (!own.is_counted && !is_marked));
  };
  return has_any(entries.folders, {"checkpoints", ".hydra", "lightning_logs"}) ||
         std::ranges::any_of(entries.folders,
                             [&](const std::string& each) { return is_a_save(each, true); }) ||
         std::ranges::any_of(entries.files, [&](const std::string& each) {
           return may_be_saved_state(each) && is_a_save(each, false);
         });
}

bool has_state_below(const fs::path& folder, const Entries& entries, int depth = 2) {
  return has_marks_of_a_save(entries) || std::ranges::any_of(entries.files, may_be_saved_state) ||
         (depth > 0 && std::ranges::any_of(entries.folders, [&](const std::string& inner) {
            return has_state_below(folder / inner, entries_of(folder / inner), depth - 1);
          }));
}

// A run's checkpoints are often one level down, and its logs and its last.pt above.
fs::path run_of(fs::path folder, const fs::path& root) {
  static const RE2 kName(
      R"((?i)((saved|best|last|latest|final|periodic|regular|top_?k)[-_]?)?)"
      R"((checkpoints?|ckpts?|chkpts?|saves?|snapshots?|models?|weights|states?|steps?|epochs?|backups?)?)");
  while (folder != root && RE2::FullMatch(folder.filename().string(), kName)) folder = folder.parent_path();
  return folder;
}

class Finder {
 public:
  explicit Finder(fs::path root) : root_(std::move(root)) {}

  Found find() && {
    real_root_ = resolved_path(root_);
    const Entries entries = entries_of(root_);
    Name own = parse_name(real_root_.filename().string(), true);
    const bool is_one =
        has_marks_of_a_save(entries) ||
        (own.is_counted && own.likelihood == Likelihood::kSure && has_state_below(root_, entries, 0));
    if (is_one && !holds_saves(own, entries)) {
      own.likelihood = Likelihood::kSure;
      own.is_temporary = own.is_temporary && own.is_counted;
      found_.saves.push_back({.path = root_, .name = own, .run = root_});
    } else {
      visit(root_, entries, 0);
    }
    return std::move(found_);
  }

 private:
  Save& add(const fs::path& folder, const std::string& entry, Name name) {
    Save save{.path = entry.empty() ? folder : folder / entry,
              .folder = folder,
              .run = run_of(folder, root_),
              .series = (folder / name.series).string()};
    save.name = std::move(name);
    if (std::error_code gone; !entry.empty() && fs::is_symlink(save.path, gone))
      save.target = folder / fs::read_symlink(save.path, gone);
    return found_.saves.emplace_back(std::move(save));
  }

  void visit(const fs::path& folder, const Entries& entries, int depth) {
    if (!seen_.insert(resolved_path(folder)).second) return;
    if (!is_address(folder) && ::access(folder.c_str(), R_OK | X_OK) != 0 && is_present(folder))
      found_.unlisted.push_back(folder);
    for (FileGroup& group : group_files(entries.files)) {
      Save& save = add(folder, group.path, std::move(group.name));
      save.members = std::move(group.members);
      if (!save.members.empty()) save.target.reset();
    }
    for (const std::string& file : entries.files) {
      if (is_log(file)) found_.logs.push_back(folder / file);
      if (is_pointer(file)) add_pointer(folder, file, entries);
    }
    for (const std::string& link : entries.dangling) {
      Name name = parse_name(link, !may_be_saved_state(link));
      if (name.likelihood == Likelihood::kSure && !is_log(link) &&
          (may_be_saved_state(link) || link.find('.') == std::string::npos))
        add(folder, link, std::move(name));
    }
    visit_folders(folder, entries.folders, depth);
  }

  void visit_folders(const fs::path& parent, const Words& folders, int depth) {
    std::set<std::string> series;
    std::vector<std::pair<std::string, Name>> hollow;
    for (const std::string& own : folders) {
      if (belongs_to_a_tool(own)) continue;
      const fs::path folder = parent / own;
      const Entries entries = entries_of(folder);
      Name name = parse_name(own, true);
      const bool is_marked = has_marks_of_a_save(entries);
      if ((!is_marked && !is_named_as_a_save(name)) || holds_saves(name, entries)) {
        if (depth < kDeepest && !leads_to_what_is_visited(folder)) visit(folder, entries, depth + 1);
        continue;
      }
      const bool is_sure = is_marked || (name.role == Role::kWhole && name.likelihood == Likelihood::kSure);
      name.likelihood = is_sure ? Likelihood::kSure : std::min(name.likelihood, Likelihood::kLikely);
      if (has_state_below(folder, entries) || (is_sure && !name.numbers.empty())) {
        series.insert(name.series);
        add(parent, own, std::move(name));
      } else {
        hollow.emplace_back(own, std::move(name));
      }
    }
    // A save that was killed early has nothing but its name.
    for (auto& [own, name] : hollow) {
      if (series.contains(name.series)) add(parent, own, std::move(name));
    }
  }

  // A link into the run's folder shows nothing new, and one to a folder above it would show other runs.
  bool leads_to_what_is_visited(const fs::path& folder) const {
    std::error_code gone;
    if (!fs::is_symlink(folder, gone)) return false;
    const fs::path real = resolved_path(folder);
    return is_inside(real, real_root_) || is_inside(real_root_, real);
  }

  // It holds a name, a path from before the folder was moved, or the number of a step.
  void add_pointer(const fs::path& folder, const std::string& file, const Entries& entries) {
    static const RE2 kOneName(R"(\s*(?:[^\n]*/)?([^\n/]*[^\s/])/?\s*)");
    constexpr std::uint64_t kLongest = 4096;
    std::string text, target;
    try {
      if (size_now(folder / file) <= kLongest) text = read_file(folder / file);
    } catch (const Error&) {
      return;  // the trainer is replacing it
    }
    if (!RE2::FullMatch(text, kOneName, &target)) return;
    const Name named = parse_name(target, !may_be_saved_state(target));
    const bool is_number = is_digits(target) && !named.numbers.empty();
    // best.txt may hold a score.
    if (is_number ? !file.starts_with("la")
                  : named.likelihood == Likelihood::kDoubtful ||
                        (target.find(' ') != std::string::npos && !may_be_saved_state(target)))
      return;
    fs::path path = folder / target;
    if (const fs::path whole = folder / text.substr(0, text.find_last_not_of(" \r\n") + 1);
        !is_present(path) && is_present(whole))
      path = whole;
    bool is_found = is_present(path);
    for (const Words* names : {&entries.files, &entries.folders}) {
      for (const std::string& entry : *names) {
        if (is_found) break;
        const Name name = parse_name(entry, names == &entries.folders);
        is_found =
            name.save == named.save || (is_number && std::ranges::count(name.numbers, named.numbers[0]) > 0);
        if (is_found) path = folder / entry;
      }
    }
    Save& save = add(folder, file, parse_name(file, false));
    save.name.likelihood = Likelihood::kSure;
    save.target = path;
    save.is_pointer = true;
  }

  fs::path root_, real_root_;
  std::set<fs::path> seen_;
  Found found_;
};

}  // namespace

Found find_saves(const fs::path& root) { return Finder(root).find(); }

}  // namespace ckptcheck::audit
