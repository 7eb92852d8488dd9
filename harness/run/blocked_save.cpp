#include "harness/run/blocked_save.h"

namespace ckptcheck {
namespace {

constexpr std::string_view kObstacle = "This blocks a save on purpose.\n";

}  // namespace

BlockedSave::BlockedSave(const RunPlan& plan, const TrainerFile& trainer, const TrainerTraits& traits,
                         const CheckpointPattern& pattern, const fs::path& live, const Locate& locate)
    : place_(plan.spec->block_save.value().place()) {
  if (trainer.s3_folder) give_up("No object can be in the way of another.");
  const std::int64_t step = plan.block_save.value();
  const fs::path name = traits.example ? respelt(*traits.example, step) : pattern.spelt(step);
  const fs::path save = name == "." ? live : live / name;
  if (fs::exists(fs::symlink_status(save))) give_up("Something is already where the save would be blocked.");
  if (!is_inside(fs::weakly_canonical(locate(save)), live))
    give_up("A link leads from the save's path out of the working folder, and nothing is put there.");
  // Neither a folder nor a file can be renamed onto the other kind, or opened as it.
  obstacle_ = traits.saves_a_folder.value_or(!save.has_extension()) ? save : save / "obstacle";
  fs::create_directories(obstacle_.parent_path());
  write_file(obstacle_, kObstacle);
}

void BlockedSave::note_ending(bool has_saved) {
  has_held_ = !has_saved && fs::is_regular_file(obstacle_) && read_file(obstacle_) == kObstacle;
}

void BlockedSave::require_that_it_held() const {
  if (!has_held_)
    give_up("The trainer replaced the obstacle or saved beside it, so the save was not blocked.");
}

void BlockedSave::give_up(std::string reason) const {
  Finding finding = skipped(std::move(reason),
                            "A save can be blocked only at a path that is new, and that an earlier run of "
                            "the case lets us foresee.");
  finding.place = place_;
  throw Unproven(finding);
}

}  // namespace ckptcheck
