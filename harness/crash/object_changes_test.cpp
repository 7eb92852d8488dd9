#include "harness/crash/object_changes.h"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "harness/crash/search.h"
#include "testing/scratch.h"

namespace ckptcheck::crash {
namespace {

using Kind = ObjectChange::Kind;

// Each state as its names, with the contents of its files.
std::set<std::string> states_of(const Replay& replay, const Listing& listing) {
  std::set<std::string> states;
  for (const Recipe& recipe : listing.states) {
    const Scratch scratch;
    const Image image = replay.image(recipe);
    replay.build(image, scratch / "out");
    Words names;
    for (const auto& [path, item] : image)
      names.push_back(item.is_folder() ? path
                                       : fmt::format("{}={}", path, read_file(scratch / "out" / path)));
    states.insert(join(names, " "));
  }
  return states;
}

TEST(ObjectChanges, LeaveOnlyWholeObjectsAndNoEmptyFolderEvenUnderAPowerLoss) {
  const Scratch scratch;
  scratch.write("out/s3/1/a/w", "old");
  scratch.write("out/s3/latest", "1");
  take_snapshot(scratch / "recording", scratch / "out", "");
  add_object_changes(scratch / "recording", "s3",
                     {{Kind::kPut, 1, 1, "s3/2/a/w", scratch.write("w", "new")},
                      {Kind::kPut, 2, 2, "s3/latest", scratch.write("latest", "2")},
                      {Kind::kDelete, 3, 3, "s3/1/a/w"}});
  const Replay replay(read_recording(scratch / "recording"));
  const std::set<std::string> expected{"s3 s3/1 s3/1/a s3/1/a/w=old s3/latest=1",
                                       "s3 s3/1 s3/1/a s3/1/a/w=old s3/2 s3/2/a s3/2/a/w=new s3/latest=1",
                                       "s3 s3/1 s3/1/a s3/1/a/w=old s3/2 s3/2/a s3/2/a/w=new s3/latest=2",
                                       "s3 s3/2 s3/2/a s3/2/a/w=new s3/latest=2"};
  EXPECT_EQ(states_of(replay, states_after_kill(replay, {"s3/2"}, 1)), expected);
  EXPECT_EQ(states_of(replay, states_after_power_loss(replay, {"s3/2"}, 1)), expected);
}

TEST(ObjectChanges, ThatWereUnderWayTogetherMayLandInAnyOrder) {
  const Scratch scratch;
  fs::create_directories(scratch / "out/s3");
  take_snapshot(scratch / "recording", scratch / "out", "");
  add_object_changes(scratch / "recording", "s3",
                     {{Kind::kPut, 1, 2, "s3/2/w", scratch.write("w", "new")},
                      {Kind::kPut, 1, 2, "s3/2/done", scratch.write("done", "")}});
  const Replay replay(read_recording(scratch / "recording"));
  const std::set<std::string> expected{"s3", "s3 s3/2 s3/2/w=new",
                                       "s3 s3/2 s3/2/done=", "s3 s3/2 s3/2/done= s3/2/w=new"};
  EXPECT_EQ(states_of(replay, states_after_kill(replay, {"s3/2"}, 1)), expected);
  EXPECT_EQ(states_of(replay, states_after_power_loss(replay, {"s3/2"}, 1)), expected);
}

}  // namespace
}  // namespace ckptcheck::crash
