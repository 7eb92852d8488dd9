#include <atomic>
#include <thread>

#include "harness/crash/fault_injection.h"
#include "harness/formats/json.h"
#include "harness/suite/verdicts_test.h"

namespace ckptcheck {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

// Runs the built-in crash cases on fixtures/trainers/saver.sh.
class Crashes : public Verdicts {
 protected:
  Crashes() { checkpoint = "{out}/last"; }

  fs::path trainer(const std::string& ways) {
    fs::create_directories(scratch / "staging");
    const std::string script = fmt::format("bash '{}' {{out}} {{total}} {}",
                                           source_path("fixtures/trainers/saver.sh").string(), stop);
    return scratch.write(
        "trainer.toml",
        fmt::format(
            "train = \"{0}\"\nresume = \"{0} {1}\"\ncheckpoint = '{2}'\nmetrics = '{{out}}/metrics.jsonl'\n"
            "total = 12\nenv.WAYS = '{3}'\nenv.TMPDIR = '{4}'\n{5}",
            script, source, checkpoint, ways, (scratch / "staging").string(), more));
  }

  // The status, and each finding's code and cause.
  std::string sweep(const std::string& kind, const std::string& ways, const std::string& extra = "") {
    judge_with(trainer(ways), read_file(source_path("cases/crash/" + kind + ".toml")) + extra);
    std::string summary(name_of(result.status));
    for (const Finding& finding : result.verdict.findings) {
      const Value* cause = finding.facts.find("cause");
      summary += " " + finding.code + (cause != nullptr ? ":" + *cause->as<std::string>() : "");
    }
    return summary;
  }

  void finds_its_own(const std::string& pattern = "{out}/step-{step}") {
    checkpoint = pattern;
    source = "find";
  }
  void also(const std::string& way) {
    more = fmt::format("env.ALSO = '{}'\nenv.ALSO_WAY = '{}'", program_path("../tests/file_calls").string(),
                       way);
  }

  Words outcomes() const {
    std::set<std::string> names;
    for (const SweptState& state : result.verdict.sweep.value().states) names.emplace(name_of(state.outcome));
    return {names.begin(), names.end()};
  }
  Words states() const {
    Words names;
    for (const SweptState& state : result.verdict.sweep.value().states) names.push_back(state.name);
    return names;
  }
  std::string fact(const char* name) const { return Node(first().facts, "facts").at(name).text(); }
  Words operations() const { return Node(first().facts, "facts").texts_at("operations"); }

  std::string source = "{checkpoint}";
};

TEST_F(Crashes, TempFileSyncRenameAndFolderSyncSurviveEveryState) {
  for (const char* kind : {"kill", "power-loss", "write-error"}) {
    EXPECT_EQ(sweep(kind, ""), "PASS") << kind;
    EXPECT_THAT(outcomes(), ElementsAre("resumed_from_new", "resumed_from_old")) << kind;
    EXPECT_EQ(states().size(), result.verdict.sweep->found);
    EXPECT_TRUE(result.verdict.sweep->whole);
  }
}

TEST_F(Crashes, AKillComesBeforeEachOperationAndInsideAWriteAndEqualStatesCountOnce) {
  EXPECT_EQ(sweep("kill", ""), "PASS");
  EXPECT_THAT(result.verdict.sweep->operations,
              ElementsAre("create last.tmp", HasSubstr(" B to last.tmp"), "fsync last.tmp",
                          "rename last.tmp to last", "fsync {out}"));
  EXPECT_THAT(states(), ElementsAre("0", "1", "1,torn", "2", "5"));
}

TEST_F(Crashes, WritingOverTheOnlyCheckpointLeavesNothing) {
  EXPECT_EQ(sweep("kill", "in-place"), "FAIL nothing_recoverable:overwritten_in_place");
  EXPECT_THAT(first().message,
              HasSubstr("last is truncated before its replacement is complete. Of 4 states: 2 "));
  EXPECT_THAT(operations(), ElementsAre("1: truncate last"));
  EXPECT_EQ(sweep("write-error", "in-place"), "FAIL nothing_recoverable:overwritten_in_place");
  EXPECT_EQ(sweep("power-loss", "in-place checksums"), "FAIL nothing_recoverable:overwritten_in_place");
}

TEST_F(Crashes, AFreshStartThatEndsWithTheRightWeightsIsNoResume) {
  EXPECT_EQ(sweep("kill", "in-place starts-afresh"), "FAIL nothing_recoverable:overwritten_in_place");
  EXPECT_EQ(fact("resume"), "It starts again from step 0.");
  EXPECT_THAT(sweep("kill", "ignores-resume"), HasSubstr("FAIL wrong_step_count"));
}

TEST_F(Crashes, AWholeCopyUnderAnotherNameIsAGoodCheckpoint) {
  EXPECT_EQ(sweep("kill", "deletes-first"), "FAIL good_checkpoint_unused:removed_too_early");
  EXPECT_THAT(first().why, HasSubstr("last.tmp is whole"));
  finds_its_own("{out}/last");
  EXPECT_EQ(sweep("kill", "deletes-first"), "FAIL lost_finished_work:removed_too_early");
  EXPECT_EQ(sweep("kill", "keeps-a-backup"), "PASS");
}

TEST_F(Crashes, AFallBackToABackupDoesNotHelpInTheFirstSave) {
  finds_its_own("{out}/last");
  EXPECT_EQ(sweep("kill", "falls-back checksums"), "PASS");
  EXPECT_EQ(sweep("first_save", "falls-back checksums"), "FAIL nothing_recoverable:incomplete_is_taken");
  EXPECT_THAT(first().message, HasSubstr("takes it instead of starting afresh"));
  EXPECT_EQ(sweep("first_save", "falls-back checksums starts-afresh"), "PASS");
  EXPECT_THAT(outcomes(), ElementsAre("resumed_from_new", "resumed_from_old"));
  for (const char* ways : {"", "logs-rarely"}) EXPECT_EQ(sweep("first_save", ways), "PASS") << ways;
  stop = "{total}";
  EXPECT_EQ(sweep("first_save", "saves-often"), "PASS");
  EXPECT_THAT(sweep("first_save", "saves-often falls-back checksums"), HasSubstr("FAIL nothing_recoverable"));
}

TEST_F(Crashes, FilesThatAreEachReplacedSafelyResumeSilentlyWrong) {
  EXPECT_EQ(sweep("kill", "two-files"), "FAIL silently_wrong:old_and_new_files_mixed");
}

TEST_F(Crashes, AnIncompleteNewestFolderIsGivenToAResumeThatIsToldItsCheckpoint) {
  checkpoint = "{out}/step-{step}";
  EXPECT_EQ(sweep("kill", "numbered"), "FAIL good_checkpoint_unused:incomplete_is_taken");
  EXPECT_THAT(first().message, HasSubstr("step-10 has its final name before it is complete"));
  EXPECT_EQ(fact("state"), "1");
}

TEST_F(Crashes, ATrainerThatCanFindItsOwnCheckpointIsLeftToDoSo) {
  checkpoint = "{out}/step-{step}";
  more = "options.auto_resume = 'find'";
  EXPECT_EQ(sweep("kill", "numbered"), "PASS");
  EXPECT_EQ(sweep("kill", "numbered", "told = true"), "FAIL good_checkpoint_unused:incomplete_is_taken");
}

TEST_F(Crashes, TwoRanksThatMarkTheirFolderCompleteSurvive) {
  finds_its_own();
  EXPECT_EQ(sweep("power-loss", "numbered points"), "PASS");
  EXPECT_EQ(sweep("write-error", "numbered points"), "PASS");
}

TEST_F(Crashes, EachMistakeOfOrderHasItsOwnCause) {
  finds_its_own();
  EXPECT_THAT(sweep("kill", "numbered rotates-first"), HasSubstr(":removed_too_early"));
  EXPECT_EQ(sweep("kill", "numbered points-in-place"), "FAIL good_checkpoint_unused:overwritten_in_place");
  EXPECT_EQ(first().key, "latest");
  EXPECT_THAT(sweep("kill", "numbered points-early"), HasSubstr("FAIL good_checkpoint_unused:"));
  finds_its_own("{out}/last");
  EXPECT_EQ(sweep("kill", "locks"), "FAIL good_checkpoint_unused:leftover_in_the_way");
  EXPECT_THAT(fact("log"), HasSubstr("lock"));
}

TEST_F(Crashes, TheInterruptedSaveIsMadeAgainAndMeetsWhatItLeft) {
  finds_its_own();
  EXPECT_EQ(sweep("kill", "numbered refuses-leftovers"), "FAIL good_checkpoint_unused:leftover_in_the_way");
  EXPECT_EQ(first().key, "step-10");
  EXPECT_THAT(fact("resume"), HasSubstr("It is to save step 10 again."));
  EXPECT_EQ(sweep("kill", "numbered clears-leftovers"), "PASS");
}

TEST_F(Crashes, ASecondSaveOfOneStepMustNotLoseTheFirst) {
  finds_its_own();
  EXPECT_EQ(sweep("kill", "numbered clears-leftovers saves-twice points"),
            "FAIL good_checkpoint_unused:removed_too_early");
  EXPECT_THAT(sweep("kill", "numbered clears-leftovers saves-twice"), HasSubstr(":removed_too_early"));
  EXPECT_THAT(outcomes(), testing::Contains("lost_finished_work"));
  // The folder is as it was before the first save once more, and then that is a loss.
  EXPECT_THAT(states(), Not(testing::Contains("0")));
}

TEST_F(Crashes, ARankThatDoesNotWaitForTheOthersIsFoundEvenIfTheyAreQuicker) {
  finds_its_own();
  EXPECT_EQ(sweep("kill", "numbered no-barrier"), "FAIL good_checkpoint_unused:incomplete_is_taken");
}

TEST_F(Crashes, AResumeMayDependOnPermissionsAndOnChangeTimes) {
  finds_its_own();
  EXPECT_EQ(sweep("kill", "numbered executable points"), "PASS");
  EXPECT_EQ(sweep("kill", "numbered by-change-time"), "PASS");
}

TEST_F(Crashes, ASyncThatBelongsToALaterExportIsPointedOut) {
  finds_its_own();
  EXPECT_EQ(sweep("power-loss", "numbered exports"), "PASS");
  EXPECT_THAT(result.verdict.notes,
              ElementsAre(HasSubstr("step-10 is synced only after model.tmp is written")));
}

TEST_F(Crashes, AMissingSyncShowsOnlyUnderAPowerLoss) {
  EXPECT_EQ(sweep("kill", "no-file-sync no-folder-sync"), "PASS");
  EXPECT_EQ(sweep("power-loss", "no-file-sync checksums"), "FAIL nothing_recoverable:data_not_synced");
  EXPECT_EQ(first().key, "last");
  EXPECT_EQ(sweep("power-loss", "no-folder-sync"), "FAIL lost_finished_work:folder_not_synced");
  EXPECT_THAT(first().message, HasSubstr("before the save returns"));
  EXPECT_THAT(first().message, HasSubstr("undo \"rename last.tmp to last\""));
}

TEST_F(Crashes, ALogThatIsNeverSyncedIsNoFault) {
  for (const char* kind : {"kill", "power-loss", "write-error"})
    EXPECT_EQ(sweep(kind, "keeps-a-log"), "PASS") << kind;
}

TEST_F(Crashes, ATempFileOutsideTheOutputIsFollowed) {
  EXPECT_EQ(sweep("power-loss", "stages"), "PASS");
  EXPECT_THAT(result.verdict.notes, ElementsAre(HasSubstr("moves files in from")));
  EXPECT_EQ(sweep("power-loss", "stages no-file-sync checksums"), "FAIL nothing_recoverable:data_not_synced");
  EXPECT_EQ(sweep("write-error", "stages ignores-write-errors"), "FAIL nothing_recoverable:error_ignored");
}

TEST_F(Crashes, AnErrorMustReachTheLogOrTheExitCode) {
  EXPECT_EQ(sweep("write-error", "prints-errors random-names"), "PASS");
  EXPECT_EQ(sweep("write-error", "logs-errors"), "FAIL not_reported:error_ignored");
  for (const SweptState& state : result.verdict.sweep->states)
    EXPECT_EQ(is_failure(state.outcome), state.name.starts_with("ENOSPC"))
        << state.name;  // the log is full too
  EXPECT_EQ(sweep("write-error", "ignores-write-errors"), "FAIL nothing_recoverable:error_ignored");
  EXPECT_EQ(sweep("write-error", "ignores-sync-errors"), "FAIL not_reported:error_ignored");
  EXPECT_THAT(first().message, HasSubstr("says nothing of \"fsync last.tmp: "));
}

TEST_F(Crashes, ASaveThatHangsOnAnErrorFailsAndIsNotTriedForEver) {
  more = "timeout = 3";
  EXPECT_EQ(sweep("write-error", "hangs-on-error", "budget = 1"), "FAIL not_reported:error_hangs_the_run");
}

TEST_F(Crashes, DamageMustBeNoticed) {
  EXPECT_EQ(sweep("damage", "checksums"), "PASS");
  EXPECT_THAT(outcomes(), ElementsAre("noticed", "resumed_from_new"));
  EXPECT_EQ(sweep("damage", ""), "FAIL silently_wrong:flipped_bit_not_noticed");
  checkpoint = "{out}/step-{step}";
  EXPECT_EQ(sweep("damage", "numbered checksums lenient"), "FAIL silently_wrong:deletion_not_noticed");
  EXPECT_EQ(first().key, "step-10/moments");
}

TEST_F(Crashes, StartingAfreshInSilenceIsNotNoticingDamage) {
  finds_its_own("{out}/last");
  EXPECT_EQ(sweep("damage", "checksums"), "PASS");
  EXPECT_THAT(sweep("damage", "checksums starts-afresh"),
              HasSubstr("nothing_recoverable:truncation_not_noticed"));
}

TEST_F(Crashes, StateThatEveryResumeLosesIsNotBlamedOnTheCrash) {
  EXPECT_EQ(sweep("kill", "forgets-moments"), "PASS");
}

TEST_F(Crashes, AScriptWithNoStopFlagIsExaminedAtItsSecondSave) {
  stop = "{total}";
  for (const char* kind : {"kill", "power-loss", "write-error"})
    EXPECT_EQ(sweep(kind, "saves-often"), "PASS") << kind;
  EXPECT_EQ(result.verdict.sweep->new_step, 6);
  EXPECT_EQ(sweep("kill", "saves-often in-place"), "FAIL nothing_recoverable:overwritten_in_place");
  EXPECT_EQ(sweep("write-error", "saves-often ignores-write-errors"),
            "FAIL nothing_recoverable:error_ignored");
  EXPECT_THAT(sweep("kill", "saves-often ignores-resume"), HasSubstr("FAIL"));
}

TEST_F(Crashes, WhatCannotBeObservedIsNeverAPass) {
  EXPECT_EQ(sweep("kill", "no-metrics"), "INCONCLUSIVE not_observed");
  EXPECT_EQ(sweep("kill", "jitters"), "INCONCLUSIVE not_reproducible");
  EXPECT_THAT(sweep("kill", "no-metrics in-place"), HasSubstr("FAIL nothing_recoverable"));
  EXPECT_EQ(sweep("power-loss", "logs-rarely"), "PASS");
  EXPECT_EQ(sweep("power-loss", "logs-rarely no-folder-sync"), "INCONCLUSIVE not_observed");
  finds_its_own();
  EXPECT_EQ(sweep("kill", "logs-rarely numbered points-once"), "INCONCLUSIVE not_observed");
}

TEST_F(Crashes, AWriterThatTheRecorderCannotSeeIsInconclusive) {
  also("mmap");
  for (const char* kind : {"kill", "power-loss", "write-error"})
    EXPECT_EQ(sweep(kind, ""), "INCONCLUSIVE not_recorded") << kind;
  EXPECT_THAT(first().message, HasSubstr("mapped is written through mmap"));
}

TEST_F(Crashes, AFolderThatTheRecordDoesNotReproduceIsInconclusive) {
  std::atomic<bool> done = false;
  const fs::path case_folder = scratch / "1";
  const std::jthread outsider([&] {
    while (!done && !fs::exists(case_folder / "out/asks"))
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    if (!done) write_file(case_folder / "out/answer", "from another process");
  });
  const fs::path asks = scratch.write("asks",
                                      "#!/bin/bash\n[[ ${CKPTCHECK_TRACER:-} == */recording/* ]] || exit 0\n"
                                      ": >\"$2/asks\"\nuntil [[ -s $2/answer ]]; do sleep 0.01; done\n");
  fs::permissions(asks, fs::perms::owner_all);
  more = fmt::format("env.ALSO = '{}'\nenv.ALSO_WAY = ''", asks.string());
  EXPECT_EQ(sweep("kill", ""), "INCONCLUSIVE not_recorded");
  done = true;
  EXPECT_THAT(first().message, HasSubstr("answer was made unseen"));
}

TEST_F(Crashes, TheBudgetBoundsTheStatesAndTheSeedChoosesThem) {
  const auto tried = [&](const std::string& seed) {
    const Exit exit = run_process({{program_path("ckptcheck"), "run", "crash/power-loss", "--json", "--work",
                                    ".", "--crash-budget", "12", "--crash-seed", seed},
                                   scratch.path(),
                                   {},
                                   scratch / "log",
                                   300});
    EXPECT_EQ(exit.code, 0);
    const Value report = read_json(scratch / "log");
    const Node found = Node(report, "report").at("cases").items().at(0).at("crash");
    EXPECT_EQ(found.at("tried").integer(), 12);
    EXPECT_GT(found.at("found").integer(), 100);
    return found.at("states").value().show();
  };
  const std::string chosen = tried("5");
  EXPECT_EQ(tried("5"), chosen);
  EXPECT_NE(tried("6"), chosen);
}

TEST_F(Crashes, TheFindingsCommandsRebuildTheStateAndMeetTheFailure) {
  checkpoint = "{out}/step-{step}";
  ASSERT_THAT(sweep("kill", "numbered"), HasSubstr("FAIL"));
  const auto shell = [&](const std::string& line) {
    return run_process({{"bash", "-c", line}, scratch.path(), {{"WAYS", "numbered"}}, scratch / "log", 60})
        .code;
  };
  for (int round = 0; round < 2; ++round) {
    ASSERT_EQ(shell(fact("rebuild")), 0) << read_file(scratch / "log");
    EXPECT_TRUE(fs::is_empty(*result.folder / "out/step-10"));
    EXPECT_EQ(shell(fact("command")), 1);
    EXPECT_THAT(read_file(scratch / "log"), HasSubstr("step-10/weights"));
  }
  scratch.write("mine/notes", "mine");
  const std::string rebuild =
      shell_line({program_path("ckptcheck"), "rebuild", *result.folder / "runs/second/recording"});
  EXPECT_EQ(shell(rebuild + " 1 mine"), 2);
  EXPECT_THAT(files_under(scratch / "mine"), ElementsAre("notes"));
  EXPECT_EQ(shell(rebuild + " 99 new"), 2);
  EXPECT_THAT(read_file(scratch / "log"), HasSubstr("the state \"99\" does not fit"));
  EXPECT_FALSE(fs::exists(scratch / "new"));
}

TEST_F(Crashes, UnderAnotherTracerNothingThatNeedsARecordPasses) {
  fs::create_directories(scratch / "outer/out");
  more = "isolate = false";
  const Words command = supervised(
      {program_path("ckptcheck"), "run", "crash", "--trainer", trainer("checksums"), "--work", "outer"},
      program_path(""), std::nullopt,
      crash::RecorderOptions{scratch / "outer/recording", scratch / "outer/out"});
  EXPECT_EQ(run_process({command, scratch.path(), {}, scratch / "log", 300}).code, 3);
  const std::string log = read_file(scratch / "log");
  EXPECT_THAT(log, HasSubstr("tracing is not permitted here"));
  EXPECT_THAT(log, HasSubstr("1 passed, 0 failed, 4 inconclusive in"));
}

TEST_F(Crashes, AUserAsksForThemByName) {
  run_process({{program_path("ckptcheck"), "run", "--list", "--trainer", trainer("")},
               scratch.path(),
               {},
               scratch / "log",
               60});
  EXPECT_THAT(read_file(scratch / "log"),
              testing::AllOf(HasSubstr("restart/cuts"), Not(HasSubstr("crash/"))));
}

TEST_F(Crashes, AMistakeInTheCaseIsAnError) {
  EXPECT_EQ(expecting("run = 'first'\nsurvives = 'damage'"), "ERROR invalid_case");
  EXPECT_EQ(expecting("run = 'second'\nsurvives = 'powerloss'"), "ERROR invalid_case");
  EXPECT_THAT(first().message, HasSubstr("power-loss"));
  EXPECT_EQ(expecting("run = 'second'\nsurvives = 'kill'\nbudget = 0"), "ERROR invalid_case");
  EXPECT_EQ(expecting("run = 'second'\nsurvives = 'kill'\n[[expect]]\nrun = 'second'\nsurvives = 'damage'"),
            "ERROR invalid_case");
}

}  // namespace
}  // namespace ckptcheck
