#include "harness/run/file_list.h"

#include "harness/formats/dcp.h"
#include "harness/formats/manifest.h"
#include "harness/formats/unparsed.h"
#include "harness/record/contents.h"
#include "harness/record/origins.h"
#include "harness/run/file_watch.h"
#include "harness/run/logs.h"

namespace ckptcheck {
namespace {

class FileList {
 public:
  FileList(const RunResult& run, const TrainerFile& trainer)
      : run_(run), root_(run.written()), opened_(run.opened) {
    for (const Saved& each : CheckpointPattern(trainer.checkpoint, trainer.metrics).find(root_))
      add(each.relative, run.written(each.relative), true).step = each.step;
    if (run.saved) add(run.saved->relative, run.checkpoint.value(), true).step = run.saved->step;
    for (const auto& [name, path] : logs_of(run, root_, trainer)) logs_.insert(name);
    const auto is_saved = [this](const std::string& path) {
      // If the checkpoint is the whole folder, not all that lies in it is saved.
      const RunFile* holder = holder_of(path);
      return (holder != nullptr && holder->path != "." && !logs_.contains(path)) || has_weights_suffix(path);
    };
    const FileEvents events = read_file_events(run.probe_folder());
    origins_ = origins_of(events, is_saved);
    for (const std::string& path : read_only_later(events, is_saved)) opened_.erase(path);
  }

  std::map<std::string, RunFile> make() && {
    const std::vector<fs::path> entries = entries_under(root_);
    for (const fs::path& entry : entries) {
      const fs::path folder = entry.parent_path();
      const bool marks_a_format =
          entry.filename() == kDcpMetadata || entry.filename() == "_CHECKPOINT_METADATA" ||
          entry.filename() == "_METADATA" || (entry.filename() == kManifestFile && is_sealed(root_ / folder));
      if (marks_a_format && !folder.empty() && holder_of(entry) == nullptr)
        add(folder, root_ / folder, false);
    }
    for (const fs::path& entry : entries) {
      RunFile* holder = holder_of(entry);
      if (holder == nullptr && !logs_.contains(entry)) holder = add_loose(entry);
      if (holder != nullptr) add_member(*holder, entry);
    }
    // A checkpoint that a link leads to has no entry of its own.
    for (auto& [path, file] : files_) {
      if (file.members.empty()) add_member(file, path);
    }
    return std::move(files_);
  }

 private:
  RunFile& add(const fs::path& relative, const fs::path& location, bool is_checkpoint) {
    const auto open = [location, prefix = is_checkpoint ? "" : relative.string()](
                          const RunFile::Members& except) { return read_contents(location, prefix, except); };
    return files_[relative] = {.path = relative, .is_checkpoint = is_checkpoint, .members = {}, .open = open};
  }

  RunFile* holder_of(fs::path path) {
    for (; path.has_relative_path(); path = path.parent_path()) {
      if (const auto found = files_.find(path); found != files_.end()) return &found->second;
    }
    return files_.contains(".") ? &files_.at(".") : nullptr;
  }

  // A link such as `best` stands for what it leads to, if that is in the folder.
  RunFile* add_loose(const fs::path& entry) {
    if (!fs::is_symlink(root_ / entry)) {
      RunFile& file = add(entry, root_ / entry, false);
      if (origins_.contains(entry)) file.origin = origins_.at(entry);
      return &file;
    }
    const fs::path named =
        (run_.live / entry.parent_path() / fs::read_symlink(root_ / entry)).lexically_normal();
    const fs::path target = named.lexically_relative(run_.live);
    std::error_code dangling;
    if (!is_inside(named, run_.live) || is_inside(entry, target) || target == "." ||
        !is_inside(fs::canonical(root_ / target, dangling), fs::canonical(root_)))
      return nullptr;
    const RunFile* holder = holder_of(target);
    const Origin origin = holder != nullptr && holder->is_checkpoint ? Origin::kWithSave : Origin::kApart;
    RunFile& file = add(entry, root_ / target, false);
    file.origin = origin;
    return &file;
  }

  void add_member(RunFile& file, const fs::path& entry) const {
    const std::string member = entry == file.path ? "" : entry.lexically_relative(file.path).string();
    file.members.insert(member);
    if (!run_.inherited.contains(entry)) file.written.insert(member);
    file.was_read = file.was_read || opened_.contains(entry);
    const auto origin = origins_.find(entry);
    const bool is_output =
        origin != origins_.end() && (origin->second == Origin::kAppended || origin->second == Origin::kApart);
    if (!member.empty() &&
        (logs_.contains(entry) || (is_output && !opened_.contains(entry) && !has_weights_suffix(member))))
      file.logs.insert(member);
  }

  const RunResult& run_;
  fs::path root_;
  std::set<std::string> opened_;  // to resume
  std::map<std::string, RunFile> files_;
  std::set<std::string> logs_;
  std::map<std::string, Origin> origins_;
};

}  // namespace

std::map<std::string, RunFile> list_files(const RunResult& run, const TrainerFile& trainer) {
  return FileList(run, trainer).make();
}

}  // namespace ckptcheck
