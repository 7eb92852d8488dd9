#include "harness/audit/reading.h"

#include <algorithm>

#include "harness/formats/crc.h"
#include "harness/formats/open.h"
#include "harness/formats/orbax/commit.h"
#include "harness/formats/store.h"
#include "harness/inspect/inventory.h"
#include "harness/inspect/verify.h"
#include "harness/tree/glob.h"

namespace ckptcheck::audit {
namespace {

constexpr const char* kGoBack =
    "Resume from an earlier checkpoint, and move this one out of the trainer's sight.";

Checkpoint open_save(const Save& save) {
  if (save.members.empty()) {
    Checkpoint checkpoint = open_checkpoint(save.path);
    require_parsed(checkpoint, save.path);
    return checkpoint;
  }
  std::set<std::string> others;
  for (const fs::path& entry : entries_now(save.folder)) others.insert(entry.filename().string());
  for (const std::string& member : save.members) others.erase(member);
  return open_checkpoint(save.folder, others);
}

bool has_a_writer(const Row& row, const std::set<fs::path>& being_written) {
  return std::ranges::any_of(row.listing.real_paths,
                             [&](const fs::path& file) { return being_written.contains(file); });
}

void refuse(Row& row, const std::string& cause) {
  const bool lacks_a_file = any_glob_matches({"*is missing*", "*holds no file*"}, cause) &&
                            cause.find("corrupt") == std::string::npos;
  row.condition = lacks_a_file ? Condition::kIncomplete : Condition::kDamaged;
  row.findings.push_back(
      {.code = lacks_a_file ? "incomplete" : "damaged",
       .message = cause + ".",
       .why = "A resume from it would fail, or would go on from other values than were saved.",
       .remedy = kGoBack});
}

// What torch.load must read is no longer in any format.
void require_state_parsed(const Checkpoint& checkpoint) {
  for (const CheckpointFile& file : checkpoint.files) {
    const std::string_view own = last_part_of(file.name);
    if (file.suspect && !file.unread &&
        any_glob_matches({"optimizer*.bin", "scheduler*.bin", "sampler*.bin", "training_args.bin", "*.ckpt"},
                         own))
      require_parsed(open_checkpoint(checkpoint.folder / file.name), checkpoint.folder / file.name);
  }
}

Condition condition_of(const Row& row) {
  const auto fails = [](const Finding& each) { return each.status == Status::kFail; };
  const auto lacks = [&](const Finding& each) { return fails(each) && each.code != "not_finite"; };
  if (std::ranges::any_of(row.findings, lacks)) return Condition::kIncomplete;
  if (std::ranges::any_of(row.findings, fails)) return Condition::kNotFinite;
  const bool is_partly_unread = std::ranges::count(row.findings, "unread_format", &Finding::code) > 0;
  const std::set<Component>& components = row.facts->components;
  if (is_partly_unread &&
      !(components.contains(Component::kWeights) && components.contains(Component::kOptimizer)))
    return Condition::kUnread;
  if (!row.facts->has_training_state) return Condition::kWeightsOnly;
  return std::ranges::count(row.findings, "no_weights", &Finding::code) > 0 ? Condition::kUnread
                                                                            : Condition::kComplete;
}

void read_once(Row& row, Depth depth, const Meter& meter) {
  row.findings.clear();
  row.facts.reset();
  try {
    const CrcsWhileReading one_pass;
    Checkpoint checkpoint = open_save(row.save);
    row.facts = facts_of(checkpoint, row.save.name, depth == Depth::kAll ? &meter : nullptr);
    if (depth == Depth::kAll) {
      require_state_parsed(checkpoint);
      row.findings = verify(checkpoint, {}, &row.facts->non_finite).findings;
    }
    row.condition = condition_of(row);
  } catch (const UnreadFormat& error) {
    row.condition = Condition::kUnread;
    row.findings.push_back(
        {.status = Status::kInconclusive,
         .code = "unread_format",
         .message = fmt::format("{}.", error.what()),
         .why = "It may be cut short or hold values that are not finite, and we would not see it.",
         .remedy = "Load it with the program that wrote it."});
  } catch (const std::runtime_error& error) {
    refuse(row, error.what());
    if (!any_glob_matches({"*: Permission denied*", "*Too many open files*", "*more memory*", "*our limit*"},
                          error.what()))
      return;
    row.condition = Condition::kUnread;
    row.findings.back() = {.status = Status::kInconclusive,
                           .code = "not_read",
                           .message = row.findings.back().message,
                           .why = "It may be whole or damaged.",
                           .remedy = "Remove that obstacle, and audit it again."};
  }
}

}  // namespace

void read_row(Row& row, Depth depth, const std::set<fs::path>& being_written, const Meter& meter) {
  // A file that is replaced as a whole while we read it is whole again at once.
  constexpr int kAttempts = 2;
  row.depth = depth;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    row.listing = listing_of(row.save);
    if (!row.listing.exists) return pass_over(row, Condition::kGone, "");
    if (has_a_writer(row, attempt == 0 ? being_written : files_open_for_writing()))
      return pass_over(row, Condition::kBeingWritten, "a process has it open for writing");
    if (row.save.name.is_temporary)
      return pass_over(
          row, Condition::kTemporary,
          is_uncommitted_orbax_name(row.save.path.filename().native())
              ? "this Orbax save was never committed; it is under way, or its process ended first"
              : "its save is under way, or ended before it gave it its name");
    read_once(row, depth, meter);
    const Listing after = listing_of(row.save);
    if (after.stamp == row.listing.stamp && after.exists) return;
    if (!after.exists) return pass_over(row, Condition::kGone, "");
    if (row.listing.real_paths.size() > 1) break;
  }
  pass_over(row, Condition::kBeingWritten, "it changed while it was read");
}

void pass_over(Row& row, Condition condition, std::string note) {
  row.condition = condition;
  row.findings.clear();
  row.facts.reset();
  row.notes = {std::move(note)};
  row.depth = Depth::kAll;
}

void excuse_if_active(Row& row) {
  constexpr double kRecentSeconds = 600;
  const double age = seconds_since(row.listing.touched);
  wait_until_settled(row.listing);
  // The files of a save that lie among others are only known by looking again.
  Save save = row.save;
  if (save.path != save.run && age < kRecentSeconds && !is_folder(save.path)) {
    for (Save& now : find_saves(save.folder).saves) {
      if (now.folder == save.folder && now.name.save == save.name.save && now.series == save.series &&
          now.members.size() > save.members.size() && !now.name.is_temporary)
        save = std::move(now);
    }
  }
  const Listing now = listing_of(save);
  if (!now.exists) return pass_over(row, Condition::kGone, "");
  if (now.stamp != row.listing.stamp)
    return pass_over(row, Condition::kBeingWritten, "it changed while it was read");
  if (age > kRecentSeconds || age < 0) return;
  if (has_a_writer(row, files_open_for_writing()))
    return pass_over(row, Condition::kBeingWritten, "a process has it open for writing");
  if (row.condition != Condition::kNotFinite)
    row.notes.push_back(fmt::format(
        "it was last written to {:.0f} s ago; if a job on another machine is still saving it, audit it again",
        seconds_since(row.listing.touched)));
}

}  // namespace ckptcheck::audit
