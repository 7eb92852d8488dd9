// The harness writes only into folders that are new, empty or its own, however a path or a link leads there.

#include <gmock/gmock.h>

#include "harness/cli/script_test.h"
#include "harness/crash/replay.h"
#include "harness/formats/manifest.h"
#include "harness/formats/safetensors.h"

namespace ckptcheck {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class OwnFolders : public ScriptTest {
 protected:
  OwnFolders() {
    scratch.write("mine/state", "mine");
    scratch.write("kept/runs/second/command.txt", "train\n");
    scratch.write("kept/runs/second/out/state", "rebuilt");
  }

  crash::Recording snapshot() const {
    const fs::path folder = fs::canonical(scratch / "kept/runs/second");
    return crash::take_snapshot(folder / "recording", folder / "out", "");
  }

  int rebuild(const std::string& folder, const std::string& kept = "kept") {
    return shell(fmt::format("ckptcheck rebuild {}/runs/second/recording 0 {}", kept, folder));
  }

  void expect_mine_is_untouched() const {
    EXPECT_THAT(files_under(scratch / "mine"), ElementsAre("state"));
    EXPECT_EQ(read_file(scratch / "mine/state"), "mine");
  }

  // A case that drops a tensor from a checkpoint folder, to which the trainer's `lines` have added links.
  int edit(const std::string& lines) {
    const Tensor tensor = Tensor::from_integers({2}, std::vector<std::int64_t>{1, 2});
    write_safetensors({{"a", tensor}, {"b", tensor}}, scratch / "w.safetensors");
    script("[[ -e $1/c ]] && exit; mkdir \"$1/c\"; cp w.safetensors \"$1/c\"; " + lines);
    scratch.write("t.toml",
                  "train = 'bash script.sh {out} {stop}'\nresume = 'bash script.sh {out} {stop}'\n"
                  "checkpoint = '{out}/c'\ntotal = 2\n");
    scratch.write("case.toml",
                  "[runs.a]\n[runs.b]\nresume = 'a'\nedit = [{ file = 'w.safetensors', drop = 'a' }]\n"
                  "[[expect]]\nin = 'b.source/w.safetensors'\nno_keys = 'a'");
    return shell(run);
  }
};

TEST_F(OwnFolders, RebuildRefusesAFullFolderByAnyPath) {
  snapshot();
  ASSERT_EQ(shell("mkdir -p empty deep/er; ln -s mine link; ln -s deep/er jump; ln -s absent dangling"), 0);
  for (const char* folder :
       {"mine", "mine/", "new/../mine", "new/more/../../mine/.", "new/../link", "new/../link/",
        "jump/new/../../../mine", "mine/new/..", "new/..", "new/../mine/state", "dangling"}) {
    EXPECT_EQ(rebuild(folder), 2) << folder;
    EXPECT_THAT(errors(), HasSubstr("name a new or an empty folder")) << folder;
    expect_mine_is_untouched();
    for (const char* stray : {"new", "mine/new", "absent", "state"})
      EXPECT_FALSE(fs::exists(scratch / stray)) << folder;
    ASSERT_EQ(shell("rm -rf new mine/new deep/er/new"), 0);
  }
}

TEST_F(OwnFolders, RebuildMakesOnlyTheFolderThatThePathLeadsTo) {
  snapshot();
  ASSERT_EQ(rebuild("new/../other/state/ --json"), 0) << errors();
  EXPECT_EQ(read_file(scratch / json("folder") / "state"), "rebuilt");
  EXPECT_EQ(read_file(scratch / "other/state/state"), "rebuilt");
  EXPECT_FALSE(fs::exists(scratch / "new"));
}

TEST_F(OwnFolders, RebuildReplacesTheKeptCasesOwnOutByAnyPath) {
  snapshot();
  for (const char* folder : {"kept/out", "kept/out/", "kept/new/../out"}) {
    scratch.write("kept/out/earlier", "");
    EXPECT_EQ(rebuild(folder), 0) << folder;
    EXPECT_THAT(files_under(scratch / "kept/out"), ElementsAre("state")) << folder;
  }
}

TEST_F(OwnFolders, RebuildTakesNeitherALinkNorAProjectsOutForTheCasesOwn) {
  snapshot();
  ASSERT_EQ(shell("ln -s ../mine kept/out; mkdir project; cp -r kept/runs project; cp -r mine project/out"),
            0);
  for (const char* folder : {"kept/out", "kept/out/", "kept/new/../out"})
    EXPECT_EQ(rebuild(folder), 2) << folder;
  expect_mine_is_untouched();
  EXPECT_EQ(rebuild("project/out", "project"), 2);
  EXPECT_EQ(read_file(scratch / "project/out/state"), "mine");
}

TEST_F(OwnFolders, ASnapshotAndItsStatesKeepALinkAsALink) {
  fs::create_directory_symlink(scratch / "mine", scratch / "kept/runs/second/out/assets");
  fs::create_symlink(scratch / "mine/state", scratch / "kept/runs/second/out/base");
  const fs::perms before = fs::status(scratch / "mine/state").permissions();
  EXPECT_EQ(read_file(snapshot().folder / "data"), "rebuilt");
  ASSERT_EQ(rebuild("new"), 0) << errors();
  EXPECT_TRUE(fs::is_symlink(scratch / "new/assets"));
  EXPECT_TRUE(fs::is_symlink(scratch / "new/base"));
  EXPECT_EQ(fs::status(scratch / "mine/state").permissions(), before);
  expect_mine_is_untouched();
}

TEST_F(OwnFolders, AStateIsNotBuiltThroughALinkThatIsInItsWay) {
  const crash::Replay replay(snapshot());
  ASSERT_EQ(shell("ln -s mine link; mkdir used; ln -s ../mine/state used/state"), 0);
  for (const char* folder : {"link", "used"})
    EXPECT_THAT(error_of([&] { replay.build(replay.image({0}), scratch / folder); }),
                HasSubstr("empty folder"));
  expect_mine_is_untouched();
}

TEST_F(OwnFolders, AnEditDoesNotWriteThroughALinkBesideItsFile) {
  EXPECT_EQ(edit(R"(ln -s "$PWD/mine/state" "$1/c/w.safetensors.edited")"), 0) << output;
  expect_mine_is_untouched();
}

TEST_F(OwnFolders, AnEditLeavesALinkedManifestAlone) {
  const fs::path manifest = scratch.write("sealed.json", manifest_text({}));
  EXPECT_EQ(edit(fmt::format(R"(ln -s "$PWD/sealed.json" "$1/c/{}")", kManifestFile)), 2);
  EXPECT_THAT(message(), HasSubstr("outside the working folder, which is left alone"));
  EXPECT_EQ(read_file(manifest), manifest_text({}));
}

TEST_F(OwnFolders, InitReplacesNoFileByAnyPath) {
  ASSERT_EQ(shell("ln -s mine/state link; ln -s mine/absent dangling"), 0);
  for (const char* file :
       {"mine/state", "new/../mine/state", "link", "link/", "dangling", "dangling/", "mine"})
    EXPECT_EQ(shell(fmt::format("ckptcheck init --output {}", file)), 2) << file;
  expect_mine_is_untouched();
}

}  // namespace
}  // namespace ckptcheck
