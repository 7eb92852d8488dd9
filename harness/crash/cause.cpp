#include "harness/crash/cause.h"

#include <fmt/core.h>

#include <algorithm>

namespace ckptcheck::crash {
namespace {

using Kind = Loss::Kind;

constexpr const char* kSafeFile = "Write a temp file beside it, fsync that, rename it, and fsync the folder.";
constexpr const char* kSafeFolder =
    "Write into a new temp folder, fsync its files and itself, rename it to a name of its own, and fsync its "
    "parent.";

std::string shown(const std::string& path) { return path == "." ? "{out}" : path; }

bool has(const Image& image, const std::string& path, const Item& item) {
  const auto found = image.find(path);
  return found != image.end() && found->second.digest == item.digest;
}

Cause removed_early(const std::string& path, const std::string& successor) {
  return {"removed_too_early",
          fmt::format("{} is deleted or moved away before {} is complete", shown(path),
                      path == successor ? "its replacement" : successor),
          path == successor
              ? "Rename the new one over the old one, or give each checkpoint a name of its own."
              : "Remove an old checkpoint only after the new one is complete and synced.",
          path};
}

Cause taken_incomplete(const Version& next, const std::string& alternative) {
  const auto top = next.image.find(next.path);
  return {"incomplete_is_taken",
          fmt::format("{} has its final name before it is complete, and the resume takes it instead of {}",
                      shown(next.path), alternative),
          fmt::format("{} Or have the resume pass over a checkpoint that is incomplete.",
                      top == next.image.end() || top->second.is_folder() ? kSafeFolder : kSafeFile),
          next.path};
}

std::optional<Cause> harm_to_checkpoint(const Replay& replay, const Image& state, const Version& before,
                                        const Version& next) {
  if (!has_copy(before.image, before.path, before.image, before.path))
    return taken_incomplete(next, "starting afresh");
  std::map<NodeId, Digest> old_files;
  Words kept;
  Words replaced;
  Words missing;
  for (const auto& [path, item] : before.image) {
    if (!is_under(path, before.path) || item.is_folder()) continue;
    old_files[item.node] = item.digest;
    if (!state.contains(path)) missing.push_back(path);
    const auto successor = next.image.find(path);
    if (successor == next.image.end() || successor->second.digest == item.digest) continue;
    if (has(state, path, item)) kept.push_back(path);
    if (has(state, path, successor->second)) replaced.push_back(path);
  }
  for (const auto& [path, item] : state) {
    if (old_files.contains(item.node) && old_files[item.node] != item.digest && !has(next.image, path, item))
      return overwritten(replay, item.node, path, before);
  }
  if (!kept.empty() && !replaced.empty()) {
    return Cause{"old_and_new_files_mixed",
                 fmt::format("The files of {} are replaced one by one, so a new {} lies beside an old {}",
                             shown(before.path), fs::path(replaced.front()).filename().string(),
                             fs::path(kept.front()).filename().string()),
                 kSafeFolder, before.path};
  }
  if (missing.size() == 1 && next.path == before.path) return removed_early(missing.front(), missing.front());
  if (!has_copy(state, before.path, before.image, before.path)) return removed_early(before.path, next.path);
  if (next.path == before.path || !state.contains(next.path)) return std::nullopt;
  return taken_incomplete(next, before.path);
}

// Such as a file that names the latest checkpoint.
std::optional<Cause> harm_to_other_file(const Replay& replay, const Image& state, const Version& before,
                                        const Version& next, bool next_is_complete) {
  for (const auto& [path, item] : next.image) {
    const auto earlier = before.image.find(path);
    if (is_under(path, next.path) || item.is_folder() || earlier == before.image.end() ||
        earlier->second.digest == item.digest || has(state, path, earlier->second))
      continue;
    const auto found = state.find(path);
    if (found == state.end()) return removed_early(path, path);
    if (found->second.node == earlier->second.node && replay.only_grows(found->second.node)) continue;
    if (found->second.digest != item.digest) return overwritten(replay, found->second.node, path, before);
    if (next_is_complete) continue;
    return Cause{"announced_too_early", fmt::format("{} is updated before {} is complete", path, next.path),
                 "Update it last, after the checkpoint is complete and synced.", path};
  }
  return std::nullopt;
}

Cause cause_among_files(const Replay& replay, const Image& state, const Version& before,
                        const Version& next) {
  const bool complete = has_copy(state, next.path, next.image, next.path);
  if (auto cause = complete ? std::nullopt : harm_to_checkpoint(replay, state, before, next)) return *cause;
  if (auto cause = harm_to_other_file(replay, state, before, next, complete)) return *cause;
  for (const auto& [path, item] : state) {
    if (next.image.contains(path) || (!complete && before.image.contains(path))) continue;
    return left_behind(path);
  }
  return {"intact_is_not_resumed",
          fmt::format("{} is intact, but the resume does not go on from it as it does without a crash",
                      shown(complete ? next.path : before.path)),
          "Rebuild the state, and see which other file the resume depends on.",
          complete ? next.path : before.path};
}

// An object store has no rename and no fsync.
void advise_for_objects(Cause& cause) {
  if (cause.name == "removed_too_early") {
    cause.remedy =
        "Delete an old checkpoint only after all of the new one is uploaded. A put replaces an object whole, "
        "so it needs no delete first.";
  } else if (cause.name == "announced_too_early") {
    cause.remedy = "Put it last, after every upload of the checkpoint has returned.";
  } else if (cause.name == "incomplete_is_taken" || cause.name == "old_and_new_files_mixed") {
    cause.remedy =
        "Upload each checkpoint under a prefix of its own, put a small object that names it last, and have "
        "the resume follow that.";
  }
}

// Its name at the end, or else the last that it had.
std::string name_of(const Replay& replay, NodeId node) {
  if (node == kRoot) return "{out}";
  for (const auto& [path, item] : replay.image({replay.size()})) {
    if (item.node == node) return path;
  }
  std::string name;
  for (const auto* list : {&replay.recording().given, &replay.recording().operations}) {
    for (const Operation& each : *list) {
      if (each.node == node) name = each.path;
    }
  }
  return shown_path(name, replay.recording().root);
}

std::string describe(const Replay& replay, const Loss& loss) {
  if (loss.kind == Kind::kUndone) {
    const bool is_late = replay.recording().operations.at(loss.subject - 1).is_a_request();
    return fmt::format("operation {} {}", loss.subject, is_late ? "has not reached the store" : "is undone");
  }
  const std::string file = name_of(replay, loss.subject);
  if (loss.kind == Kind::kDeleted) return file + " is deleted";
  if (loss.kind == Kind::kTruncated) return fmt::format("{} is truncated to {} bytes", file, loss.amount);
  if (loss.kind == Kind::kFlipped)
    return fmt::format("bit {} of byte {} of {} is flipped", loss.amount % 8, loss.amount / 8, file);
  return fmt::format("the unsynced data of {} is {}", file,
                     loss.kind == Kind::kCut      ? "cut short"
                     : loss.kind == Kind::kZeroed ? "zeroed"
                     : loss.kind == Kind::kHoled  ? "zeroed in the middle"
                                                  : "lost");
}

}  // namespace

std::optional<std::string> good_checkpoint(const Image& state, const std::vector<Version>& versions) {
  for (std::size_t i = versions.size(); i-- > 0;) {
    const Version& version = versions[i];
    if (has_copy(state, version.path, version.image, version.path)) return shown(version.path);
    const auto top = version.image.find(version.path);
    if (top == version.image.end()) continue;
    for (const auto& [path, item] : state) {
      if (item.digest == top->second.digest && has_copy(state, path, version.image, version.path))
        return path;
    }
  }
  return std::nullopt;
}

Cause overwritten(const Replay& replay, NodeId file, const std::string& path, const Version& before) {
  const std::vector<Operation>& all = replay.recording().operations;
  const bool truncated = std::any_of(all.begin(), all.end(), [&](const Operation& each) {
    return each.node == file && each.action == Action::kResize && each.size == 0;
  });
  const bool is_part = is_under(path, before.path) && path != before.path;
  return {"overwritten_in_place",
          fmt::format("{} is {} before its replacement is complete", path,
                      truncated ? "truncated" : "overwritten"),
          is_part ? kSafeFolder : kSafeFile, path};
}

Cause left_behind(const std::string& path) {
  return {"leftover_in_the_way", fmt::format("{} is left behind, and the next run trips over it", path),
          "Have the resume and the next save pass over or remove what an interrupted save leaves.", path};
}

Cause cause_in_order(const Replay& replay, const Image& state, const Version& before, const Version& next) {
  Cause cause = cause_among_files(replay, state, before, next);
  if (std::ranges::any_of(replay.recording().operations, &Operation::is_a_request)) advise_for_objects(cause);
  return cause;
}

Cause cause_in_loss(const Replay& replay, const Recipe& recipe) {
  const Loss& loss = recipe.losses.front();
  if (loss.kind == Kind::kUndone) {
    // Undoing the making of a temp file undoes its rename too, and that is what the save relies on.
    const std::vector<Operation>& all = replay.recording().operations;
    std::size_t last = loss.subject - 1;
    if (const fs::path& root = replay.recording().root; all[last].is_a_request()) {
      return {"requests_not_ordered",
              fmt::format("\"{}\" does not wait for \"{}\", so it may land first",
                          describe(all[recipe.after - 1], root), describe(all[last], root)),
              "Wait until the checkpoint's uploads have returned before naming it, marking it complete or "
              "deleting an older one.",
              shown_path(all[last].path, root)};
    }
    for (std::size_t i = last; i < recipe.after; ++i) {
      if (all[i].action == Action::kRename && all[i].node == all[last].node && all[i].error == 0) last = i;
    }
    const Operation& undone = all[last];
    const std::string folder =
        name_of(replay, undone.to.folder != kElsewhere ? undone.to.folder : undone.from.folder);
    return {
        "folder_not_synced",
        fmt::format("The folder {} is not synced {}, so a power loss can undo \"{}\"", folder,
                    recipe.after == replay.size() ? "before the save returns" : "before the save goes on",
                    describe(undone, replay.recording().root)),
        "Open the folder and fsync it after making or renaming something in it, before anything relies on "
        "that.",
        folder};
  }
  const std::string file = name_of(replay, loss.subject);
  if (loss.is_of_data()) {
    return {"data_not_synced",
            fmt::format("{} is relied on before it is synced, so a power loss can take its data", file),
            "Flush and fsync each file before renaming it, marking it complete or removing an older one.",
            file};
  }
  if (loss.kind == Kind::kDeleted) {
    return {"deletion_not_noticed", fmt::format("The resume does not notice that {} is missing", file),
            "Require every file, and do not take a missing one for a fresh start.", file};
  }
  return {loss.kind == Kind::kTruncated ? "truncation_not_noticed" : "flipped_bit_not_noticed",
          fmt::format("The resume does not notice that {} {}", file,
                      loss.kind == Kind::kTruncated ? "is cut short" : "has a flipped bit"),
          "Save each file's size and checksum, and verify them before loading.", file};
}

Words describe_losses(const Replay& replay, const Recipe& recipe) {
  Words lines;
  for (const Loss& loss : recipe.losses) lines.push_back(describe(replay, loss));
  return lines;
}

Words story_of(const Replay& replay, const Recipe& recipe) {
  Words lines = list_operations(replay.recording(), recipe.after);
  if (recipe.torn) {
    lines.push_back(
        fmt::format("{}: {}, cut off halfway", recipe.after + 1,
                    describe(replay.recording().operations[recipe.after], replay.recording().root)));
  }
  for (const Loss& loss : recipe.losses) lines.push_back("then " + describe(replay, loss));
  return lines;
}

}  // namespace ckptcheck::crash
