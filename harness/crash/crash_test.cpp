#include <gmock/gmock.h>

#include <csignal>

#include "harness/crash/fault_injection.h"
#include "harness/crash/search.h"
#include "harness/formats/disk.h"
#include "harness/formats/hash.h"
#include "harness/launch/isolation.h"
#include "testing/scratch.h"

namespace ckptcheck::crash {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::UnorderedElementsAre;

class Recorder : public testing::Test {
 protected:
  Recorder() { fs::create_directories(out); }

  Exit run(const Words& command) { return run_process({command, out, {}, scratch / "log", 120}); }

  Exit record(const Words& command, const Injection& injection = {}) {
    const fs::path folder = scratch / "runs" / std::to_string(++runs);
    const Exit exit = run(supervised(command, program_path(""), std::nullopt,
                                     RecorderOptions{folder, out, "metrics.jsonl", injection}));
    replay.emplace(read_recording(folder));
    return exit;
  }
  Exit shell(const std::string& script, const Injection& injection = {}) {
    return record({"bash", "-ec", script}, injection);
  }
  Exit calls(const char* way) { return record({program_path("../tests/file_calls"), way, "."}); }

  fs::path built(const Replay& source, const Recipe& recipe) {
    const fs::path folder = scratch / "built";
    remove_folder(folder);
    source.build(source.image(recipe), folder);
    return folder;
  }

  // "a=1 b=2", with a dot for a zero byte.
  std::string content(const Recipe& recipe) {
    const fs::path folder = built(*replay, recipe);
    Words files;
    for (const fs::path& file : files_under(folder))
      files.push_back(file.string() + "=" + read_file(folder / file));
    std::string text = join(files, " ");
    std::replace(text.begin(), text.end(), '\0', '.');
    return text;
  }

  // What a power loss can leave once the command has ended.
  std::set<std::string> after_power_loss(const std::string& script) {
    EXPECT_EQ(shell(script).code, 0) << read_file(scratch / "log");
    std::set<std::string> states;
    for (const Recipe& recipe : states_after_power_loss(*replay, {}, 1).states) {
      if (recipe.after == replay->size()) states.insert(content(recipe));
    }
    return states;
  }

  Words operations() const { return list_operations(replay->recording(), replay->size()); }

  Scratch scratch;
  fs::path out = fs::canonical(scratch.path()) / "out";
  std::optional<Replay> replay;
  int runs = 0;
};

TEST_F(Recorder, EveryWayToWriteAndNameAFileIsReplayed) {
  for (const char* way : {"writes", "names", "threads"}) {
    ASSERT_EQ(calls(way).code, 0) << read_file(scratch / "log");
    EXPECT_EQ(replay->recording().unseen, std::nullopt) << way;
    EXPECT_GT(replay->size(), 10) << way;
    EXPECT_EQ(replay_mismatch(*replay, out), std::nullopt) << way;
  }
}

TEST_F(Recorder, OrdinaryToolsAndOddNamesAreReplayed) {
  scratch.write("elsewhere/old/a", "was there");
  ASSERT_EQ(
      shell("seq 50000 >$'new\\nline \\xff'; cp new* copy; mv ../elsewhere/old in; mkdir ../made; echo b "
            ">../made/b;"
            "mv ../made .; tar cf t.tar in made; mkdir x; tar xf t.tar -C x; sed -i s/b/c/ made/b; mv x "
            "../gone;"
            "mkfifo pipe; (echo y >pipe &); cat pipe >piped; echo log >>metrics.jsonl; ln -sfn in latest")
          .code,
      0)
      << read_file(scratch / "log");
  EXPECT_EQ(replay_mismatch(*replay, out), std::nullopt);
}

TEST_F(Recorder, AChangeThatWasNotRecordedShowsInTheReplay) {
  shell("echo a >a");
  write_file(out / "a", "b\n");
  EXPECT_EQ(replay_mismatch(*replay, out), "a has other content than was seen to be written");
  fs::remove(out / "a");
  EXPECT_EQ(replay_mismatch(*replay, out), "a was removed unseen");
}

TEST_F(Recorder, MmapAndIoUringAreNoticedEvenIfTheReplayIsRight) {
  calls("mmap");
  EXPECT_EQ(replay_mismatch(*replay, out), std::nullopt);
  EXPECT_EQ(replay->recording().unseen, "mapped is written through mmap");
  for (const char* way : {"ring-syncs", "ring-polled"}) {
    const bool is_allowed = calls(way).code != 77;
    EXPECT_EQ(replay->recording().unseen.value_or(""), is_allowed ? "the trainer uses io_uring" : "") << way;
    fs::remove(out / "queued");
  }
}

TEST_F(Recorder, AnEventLoopOnIoUringIsNoWriter) {
  EXPECT_NE(calls("ring-waits").code, 1);
  EXPECT_EQ(replay->recording().unseen, std::nullopt);
}

TEST_F(Recorder, ItEndsAsItsCommandDoes) {
  EXPECT_EQ(shell("exit 5").text(), "exited with code 5");
  EXPECT_EQ(shell("sleep 600 & kill -TERM $$").code, SIGTERM);
  EXPECT_EQ(record({"no-such-program"}).code, 127);
}

TEST_F(Recorder, OfflineStatesEqualThoseOfAScriptThatKillsItselfUntraced) {
  const Words steps{"mkdir new",        ": >new/a",     "printf one >>new/a", "ln new/a b", ": >old",
                    "printf two >>old", "mv new newer", "mv b old",           "rm newer/a", "rmdir newer"};
  const auto reset = [&] {
    remove_folder(out);
    scratch.write("out/old", "before");
  };
  reset();
  ASSERT_EQ(shell(join(steps, ";")).code, 0);
  ASSERT_EQ(replay->size(), steps.size());
  for (std::size_t done = 0; done <= steps.size(); ++done) {
    reset();
    Words script = steps;
    script.insert(script.begin() + static_cast<std::ptrdiff_t>(done), "kill -KILL $$");
    ASSERT_EQ(run({"bash", "-ec", join(script, ";")}).code, SIGKILL);
    EXPECT_EQ(first_difference(built(*replay, {done}), out, ""), std::nullopt) << done;
  }
}

// The name of its temp folder is random.
std::multiset<std::string> files_of_the_reference(const fs::path& folder) {
  std::multiset<std::string> files;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    std::string name = entry.path().lexically_relative(folder);
    if (name.starts_with('.')) name.erase(name.find(".tmp-"), std::string_view(".tmp-XXXXXX").size());
    files.insert(name + (entry.is_directory() || name == "metrics.jsonl" ? "" : hash_of(file_bytes(entry))));
  }
  return files;
}

TEST_F(Recorder, OfflineStatesEqualThoseOfRealKillsOfTheReference) {
  const Words trainer{program_path("ckptcheck-trainer"),
                      "--out",
                      out,
                      "--total",
                      "2",
                      "--keep-last",
                      "1",
                      "--async-save",
                      "--auto-resume"};
  Words first = trainer;
  first.insert(first.end(), {"--stop", "1"});
  ASSERT_EQ(run(first).code, 0);
  ASSERT_EQ(record(trainer).code, 0);
  const Replay whole(replay->recording());
  ASSERT_GT(whole.size(), 20);
  for (std::size_t done = 0; done < whole.size(); ++done) {
    remove_folder(out);
    whole.build(whole.image({0}), out);
    const Exit exit = record(trainer, {Injection::Kind::kKill, whole.recording().operations[done].number});
    ASSERT_THAT(exit.text(), HasSubstr("killed by signal 9"));
    EXPECT_EQ(files_of_the_reference(out), files_of_the_reference(built(whole, {done}))) << done;
  }
}

TEST_F(Recorder, AKillInsideAWriteLeavesHalfOfIt) {
  shell("printf abcdef >a");
  EXPECT_EQ(content({1, true}), "a=abc");
}

TEST_F(Recorder, UnsyncedDataIsLostCutShortOrZeroed) {
  scratch.write("out/a", "old");
  EXPECT_THAT(after_power_loss("printf abcdef >a"),
              UnorderedElementsAre("a=abcdef", "a=old", "a=", "a=abc", "a=......", "a=ab..ef"));
  EXPECT_THAT(after_power_loss("printf 123 >a; sync a; printf 4 >>a; printf 56 >>a"),
              UnorderedElementsAre("a=123456", "a=123", "a=1234", "a=123...", "a=1234.6"));
}

TEST_F(Recorder, SyncingAFileDoesNotSyncItsNameNorTheOtherWayRound) {
  EXPECT_THAT(after_power_loss("printf 1 >a; sync a"), UnorderedElementsAre("a=1", ""));
  EXPECT_THAT(after_power_loss("rm a; printf 1 >a; sync ."), UnorderedElementsAre("a=1", "a=", "a=."));
  EXPECT_THAT(after_power_loss("rm a; mkdir d; printf 1 >d/a; sync d/a ."),
              UnorderedElementsAre("d/a=1", ""));
}

TEST_F(Recorder, ARenameIsWholeButUnsyncedEntriesAreLostInAnyOrder) {
  scratch.write("out/old", "1");
  EXPECT_THAT(after_power_loss("printf 2 >t; sync t; mv t new; rm old"),
              UnorderedElementsAre("new=2", "new=2 old=1", "old=1 t=2", "t=2", "old=1", ""));
  EXPECT_THAT(after_power_loss("printf 3 >t; sync t; mv t new; sync ."), ElementsAre("new=3"));
}

TEST_F(Recorder, SyncingTheFileSystemOrWritingThroughLeavesNoDataAtRisk) {
  EXPECT_THAT(after_power_loss("printf 1 >a; sync -f ."), ElementsAre("a=1"));
  calls("dsync");
  const auto risks = replay->at_risk(replay->size());
  ASSERT_EQ(risks.size(), 1);
  EXPECT_EQ(risks[0][0].kind, Loss::Kind::kUndone);
}

TEST_F(Recorder, TooManyCombinationsAreSampledAndSaidToBe) {
  shell("for i in {1..40}; do printf $i >f$i; done");
  const Listing listing = states_after_power_loss(*replay, {}, 1);
  EXPECT_FALSE(listing.whole);
  EXPECT_GT(listing.states.size(), 1000);
  EXPECT_EQ(listing.states.front().text(), "80");
}

TEST_F(Recorder, AFullDiskCutsAWriteShortAndStillAllowsARename) {
  shell("printf abcdef >a || true; mv a b; printf more >>b", {Injection::Kind::kFullDisk, 2});
  EXPECT_EQ(read_file(out / "b"), "abc");
  EXPECT_THAT(operations(), Contains(HasSubstr("write to b: No space left")));
  EXPECT_EQ(replay_mismatch(*replay, out), std::nullopt);
}

TEST_F(Recorder, OneErrorHitsOneCallAndNoneOutsideTheOutput) {
  const std::string script = "printf x >../a; printf x >>metrics.jsonl; mkdir a || true; mkdir b || true";
  shell(script, {Injection::Kind::kOneError, 1});
  EXPECT_THAT(entries_now(out), UnorderedElementsAre(out / "metrics.jsonl", out / "b"));
  fs::remove(out / "b");
  EXPECT_EQ(shell(script, {Injection::Kind::kBrokenDisk, 1}).code, 0);
  EXPECT_THAT(entries_now(out), ElementsAre(out / "metrics.jsonl"));
}

TEST_F(Recorder, ACallThatWouldFailAnywayIsNotTheOneThatIsFailed) {
  scratch.write("out/a", "1");
  scratch.write("out/d/b", "2");
  EXPECT_EQ(shell("mkdir -p d; rmdir d || ln a d/b || mv a d/b", {Injection::Kind::kOneError, 1}).code, 1);
  EXPECT_THAT(operations(), ElementsAre(HasSubstr("1: rename a to d/b: ")));
}

TEST_F(Recorder, AStateKeepsTheOrderOfTimesAndWritesThroughNoLink) {
  const fs::path outside = scratch.write("outside/a", "mine");
  shell("printf 1 >z; sleep 0.05; printf 2 >a; ln -s ../outside d; rm d; mkdir d; printf 3 >d/a");
  const fs::path folder = built(*replay, read_recipe("9,undone=6,undone=7"));
  EXPECT_LT(fs::last_write_time(folder / "z"), fs::last_write_time(folder / "a"));
  EXPECT_TRUE(fs::is_symlink(folder / "d"));
  EXPECT_EQ(read_file(outside), "mine");
}

TEST_F(Recorder, ABadRecipeOrRecordingIsRefusedWithItsCause) {
  shell("printf 1 >a");
  for (const char* text : {"2", "1,torn", "2,undone=1,zeroed=2", "2,flipped=2:7"})
    EXPECT_EQ(read_recipe(text).text(), text);
  EXPECT_THAT(error_of([] { read_recipe("2,zerod=2"); }), HasSubstr("did you mean \"zeroed\""));
  EXPECT_THAT(error_of([] { read_recipe("-1"); }), HasSubstr("expected a number"));
  for (const char* text : {"3", "2,torn", "0,torn", "2,undone=2", "2,lost=9"})
    EXPECT_THAT(error_of([&] { replay->image(read_recipe(text)); }), HasSubstr("does not fit")) << text;
  EXPECT_THAT(error_of([&] { read_recording(out); }), HasSubstr("this is no recording"));
  scratch.write("out/operations", "something else");
  EXPECT_THAT(error_of([&] { read_recording(out); }), HasSubstr("expected \"ckptcheck-recording 1\""));
}

}  // namespace
}  // namespace ckptcheck::crash
