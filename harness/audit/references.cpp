#include "harness/audit/references.h"

#include <algorithm>

#include "harness/formats/store.h"

namespace ckptcheck::audit {
namespace {

// What a checkpoint holds must not have us ask a server that the user did not name.
bool is_still_at(const fs::path& path, const Save& save) {
  return (!is_address(path) || is_inside(path, save.run)) && is_present(path);
}

}  // namespace

void follow_link(const Link& link) {
  auto& [row, target] = link;
  if (target != nullptr) {
    row->condition = target->condition;
    row->findings = target->findings;
    row->step = target->step;
    row->listing.bytes = target->listing.bytes;
    row->save.target = target->save.path;
    if (target->facts) row->facts.emplace().components = target->facts->components;
    return;
  }
  // A trainer may remove the old checkpoint before it moves the link.
  if (!row->save.is_pointer && (is_present(row->save.path) || !entry_at(row->save.path).is_link)) {
    row->condition = Condition::kGone;
    return;
  }
  row->condition = Condition::kIncomplete;
  row->findings.push_back(
      {.code = "target_missing",
       .message = fmt::format("It names {}, which is missing.",
                              row->save.target->lexically_proximate(row->save.folder).string()),
       .why = "A resume or an evaluation that follows it will fail, or will start from nothing.",
       .remedy = "Point it at a checkpoint that exists, and keep that one out of the rotation."});
}

// An older checkpoint may well name a best one that has been replaced since.
void check_best_checkpoint(const Rows& rows) {
  Rows newest;
  for (Row* row : rows) {
    if (!row->facts || !row->facts->snapshot.step || !row->facts->has_training_state) continue;
    if (!newest.empty() && row->step > newest[0]->step) newest.clear();
    if (newest.empty() || row->step == newest[0]->step) newest.push_back(row);
  }
  const auto missing_in = [&](const Row* row) {
    const auto missing = std::ranges::find_if(row->facts->best_checkpoints, [&](const fs::path& path) {
      // It may be the best itself, under another name.
      const Name name = parse_name(path.filename().string(), row->facts->framework == Framework::kTrainer);
      if (name.step    ? name.step == row->step
          : name.epoch ? static_cast<double>(*name.epoch) == row->facts->snapshot.epoch
                       : !name.numbers.empty() && name.numbers[0] == row->step)
        return false;
      // The folder may have been moved, and one of Lightning's versions may name another's checkpoint.
      const fs::path version = path.parent_path().parent_path().filename();
      if (version.string().starts_with("version_") && version != row->save.run.filename()) return false;
      return !is_still_at(path, row->save) && !is_present(row->save.path / ".." / path.filename()) &&
             !is_present(row->save.folder / path.filename()) &&
             std::ranges::none_of(
                 rows, [&](const Row* each) { return each->save.path.filename() == path.filename(); });
    });
    return missing != row->facts->best_checkpoints.end() ? *missing : "";
  };
  const bool is_saving = std::ranges::any_of(rows, [&](const Row* row) {
    return row->condition == Condition::kBeingWritten || (!newest.empty() && row->step > newest[0]->step);
  });
  if (newest.empty() || is_saving ||
      std::ranges::any_of(newest, [&](const Row* row) { return missing_in(row).empty(); }))
    return;
  newest[0]->findings.push_back(
      {.code = "best_missing",
       .message = fmt::format("It names {} as the best checkpoint, which is missing.", missing_in(newest[0])),
       .why = "Training can go on from here, but it cannot end with its best model unless it finds a better "
              "one.",
       .remedy = "Put that checkpoint back, and keep it out of any clean-up.",
       .component = Component::kOther});
}

}  // namespace ckptcheck::audit
