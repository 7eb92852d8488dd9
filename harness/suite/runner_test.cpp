#include "harness/suite/verdicts_test.h"

namespace ckptcheck {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST_F(Verdicts, APassSaysWhatItDoesNotCover) {
  EXPECT_EQ(continues(""), "PASS");
  EXPECT_THAT(result.verdict.unchanged, ElementsAre("buffers"));
  EXPECT_THAT(result.verdict.unobserved, ElementsAre("optimizer", "schedule"));
}

TEST_F(Verdicts, ATraceNamesTheStepAndTheComponent) {
  EXPECT_EQ(continues("loses-rng"), "FAIL state_not_restored 7 rng");
  EXPECT_EQ(first().place.line, 7);
  EXPECT_EQ(continues("wrong-batch"), "FAIL diverged 8 data");
  EXPECT_EQ(continues("loses-hidden"), "FAIL diverged 8 gradients");
  EXPECT_EQ(continues("skips-a-step"), "FAIL state_not_restored 7 step");
}

TEST_F(Verdicts, RetrainingFromStepZeroNeverPasses) {
  EXPECT_EQ(continues("ignores-resume"), "FAIL state_not_restored 7 step");
  EXPECT_EQ(continues("ignores-resume hides-weights"), "FAIL state_not_restored 7 step");
  EXPECT_EQ(continues("ignores-resume no-trace"), "FAIL wrong_step_count 7 step");
  EXPECT_EQ(continues("ignores-resume no-trace rewrites-metrics"), "FAIL wrong_step_count 7 step");
  EXPECT_EQ(continues("ignores-resume no-trace no-metrics"), "INCONCLUSIVE not_observed");
}

TEST_F(Verdicts, WithoutATraceTheMetricsAndTheFinalCheckpointDecide) {
  EXPECT_EQ(continues("no-trace"), "PASS");
  EXPECT_EQ(continues("no-trace counts-from-zero rewrites-metrics"), "PASS");
  EXPECT_EQ(continues("no-trace loses-rng"), "FAIL diverged 8 other");
  EXPECT_EQ(continues("no-trace skips-a-step"), "FAIL wrong_step_count 7 step");
  EXPECT_EQ(continues("no-trace loses-best"), "FAIL diverged 12 other");
  EXPECT_EQ(first().key, "best");
  EXPECT_EQ(continues("no-trace", "stop = 9"), "INCONCLUSIVE not_observed");
}

TEST_F(Verdicts, StateThatOnlyTheCheckpointShowsCountsWithATraceToo) {
  EXPECT_EQ(continues("loses-best"), "FAIL diverged 12 other");
  EXPECT_EQ(continues("", "stop = 9"), "PASS");
  EXPECT_THAT(result.verdict.unobserved, testing::Contains("checkpoint"));
  EXPECT_EQ(continues("misnumbers"), "FAIL state_not_restored 7 step");
}

TEST_F(Verdicts, OnlyMetadataAndWhatIsIgnoredMayDifferInTheCheckpoint) {
  for (const std::string trace : {"", " no-trace"}) {
    EXPECT_EQ(continues("saves-metadata" + trace), "PASS");
    EXPECT_THAT(result.verdict.ignored, ElementsAre("from", "id", "wall_time"));
    EXPECT_EQ(continues("saves-metadata loses-best" + trace), "FAIL diverged 12 other");
    EXPECT_EQ(continues("saves-noise" + trace), "PASS");
    EXPECT_EQ(result.verdict.dispositions.at("average").disposition, "incidental");
  }
  more = "ignore = 'be*'";
  EXPECT_EQ(continues("loses-best no-trace"), "PASS");
  EXPECT_THAT(result.verdict.ignored, ElementsAre("best"));
  EXPECT_THAT(result.verdict.unchanged, ElementsAre("ema"));
}

TEST_F(Verdicts, APathInATextFileExcusesOnlyItsOwnLine) {
  checkpoint = "{out}/settings.yaml";
  const auto with = [&](const std::string& bugs) {
    judge(bugs, "runs.a = {}\n[[expect]]\nrun = 'a'\nstarts_after_step = 0");
    std::string trainer = read_file(scratch / "trainer.toml");
    trainer.replace(trainer.find("{checkpoint}"), std::string_view("{checkpoint}").size(), "{out}/last.json");
    return judge_with(scratch.write("trainer.toml", trainer),
                      std::string(kRuns) + "[[expect]]\nrun = 'second'\ncontinues = 'whole'");
  };
  EXPECT_EQ(with("saves-settings"), "PASS");
  EXPECT_EQ(with("saves-settings counts-this-run"), "FAIL diverged 12 other");
}

TEST_F(Verdicts, SparseMetricsWithAStepZeroRaiseNoAlarmAndHideNoRetraining) {
  EXPECT_EQ(continues("no-trace logs-rarely"), "PASS");
  EXPECT_EQ(continues("no-trace logs-rarely ignores-resume"), "FAIL wrong_step_count 7 step");
}

TEST_F(Verdicts, TheUpdatesAreCountedWhateverTheCaseExpects) {
  const std::string same = "in = 'second.checkpoint/step'\nsame_as = 'whole.checkpoint/step'";
  EXPECT_EQ(expecting(same, "no-trace ignores-resume"), "FAIL wrong_step_count 7 step");
  EXPECT_EQ(expecting(same, "no-trace skips-a-step"), "FAIL wrong_step_count 7 step");
  EXPECT_EQ(expecting(same, "no-trace no-metrics"), "PASS");
  EXPECT_THAT(result.verdict.unobserved, ElementsAre("updates"));
}

TEST_F(Verdicts, WhatWasNotObservedIsNotEqual) {
  EXPECT_EQ(continues("hides-weights"), "INCONCLUSIVE not_observed");
  EXPECT_EQ(expecting("in = 'second.trace'\nno_keys = 'load/missing/*'"), "INCONCLUSIVE not_observed");
  EXPECT_EQ(continues("no-end"), "INCONCLUSIVE not_observed");
  EXPECT_EQ(continues("blows-up"), "INCONCLUSIVE loss_not_finite 1");
  EXPECT_EQ(continues("blows-up no-trace"), "INCONCLUSIVE loss_not_finite 1");
  for (const char* bugs : {"hides-weights", "no-end", "no-trace"}) {
    EXPECT_EQ(expecting("run = 'second'\nrestores = 'first'", bugs), "INCONCLUSIVE not_observed") << bugs;
  }
  EXPECT_EQ(expecting("in = 'second.trace'\nvalues.'steps/8/inputs/rate' = 1"), "INCONCLUSIVE not_observed");
}

TEST_F(Verdicts, ATrainerThatDoesNotRepeatItselfIsNotAccused) {
  EXPECT_EQ(continues("unseeded"), "INCONCLUSIVE not_reproducible 0");
  EXPECT_EQ(continues("unseeded no-trace"), "INCONCLUSIVE not_reproducible 1");
  EXPECT_EQ(continues("unseeded loses-rng"), "FAIL state_not_restored 7 rng");
}

TEST_F(Verdicts, AFaultInTheSetUpIsAnError) {
  EXPECT_EQ(continues("stop-shortens-schedule"), "ERROR differs_before_cut 1");
  EXPECT_EQ(continues("stop-shortens-schedule no-trace"), "ERROR differs_before_cut 1");
  EXPECT_EQ(continues("ignores-stop"), "ERROR wrong_step_count 0 step");
  EXPECT_EQ(continues("ignores-stop no-trace"), "ERROR wrong_step_count 0 step");
  EXPECT_EQ(continues("never-saves"), "ERROR no_checkpoint 12");
  EXPECT_EQ(continues("fails-at-once"), "ERROR run_failed");
  EXPECT_EQ(first().facts.find("log")->show(), "\"no such dataset\"");
}

TEST_F(Verdicts, AResumeThatCrashesOrHangsIsAFailure) {
  EXPECT_EQ(continues("raises"), "FAIL resume_failed");
  EXPECT_EQ(continues("crashes"), "FAIL resume_failed");
  EXPECT_THAT(first().message, HasSubstr("signal 11"));
  EXPECT_EQ(continues("hangs", "timeout = 0.5"), "FAIL timed_out");
}

TEST_F(Verdicts, TheParentsCheckpointIsNoEvidenceAboutTheResumedRun) {
  EXPECT_EQ(continues("saves-once"), "FAIL no_checkpoint 12");
  checkpoint = "{out}";
  EXPECT_EQ(judge("", "[runs.a]\n[runs.b]\n[[expect]]\nin = 'a.checkpoint'\nno_keys = 'metrics*'"), "PASS");
}

TEST_F(Verdicts, TheStartIsJudgedByEveryWitness) {
  const std::string starts = "run = 'second'\nstarts_after_step = 7";
  for (const char* bugs : {"", "no-trace", "no-trace counts-from-zero"})
    EXPECT_EQ(expecting(starts, bugs), "PASS") << bugs;
  for (const char* bugs : {"ignores-resume", "ignores-resume no-trace", "skips-a-step"}) {
    EXPECT_EQ(expecting(starts, bugs), "FAIL wrong_start_step 7 step") << bugs;
  }
  EXPECT_EQ(expecting(starts, "no-trace logs-rarely skips-a-step"), "INCONCLUSIVE not_observed");
}

TEST_F(Verdicts, ARefusalIsACleanExitWithItsCause) {
  const std::string refuses = "run = 'second'\nrefuses = 'KeyError'";
  EXPECT_EQ(expecting(refuses, "raises"), "PASS");
  EXPECT_EQ(expecting(refuses), "FAIL not_refused other");
  EXPECT_EQ(expecting(refuses, "fails-late no-trace no-metrics"), "FAIL not_refused other");
  EXPECT_EQ(expecting(refuses, "raises no-trace no-metrics"), "INCONCLUSIVE not_observed");
  EXPECT_EQ(expecting(refuses, "crashes"), "FAIL resume_failed");
  EXPECT_EQ(expecting("run = 'second'\nrefuses = 'checksum'", "raises"), "FAIL cause_not_named other");
  EXPECT_EQ(expecting("run = 'second'\nfails = true"), "FAIL not_reported other");
}

TEST_F(Verdicts, EachTreeExpectationCanFail) {
  EXPECT_EQ(expecting("in = 'first.checkpoint'\nsame_as = 'whole.checkpoint'\nonly = 'step'"),
            "FAIL trees_differ step");
  EXPECT_EQ(expecting("in = 'first.trace'\nsame_keys_as = 'whole.trace'"), "FAIL keys_differ data");
  EXPECT_EQ(expecting("in = 'second.checkpoint'\ndiffers_from = 'whole.checkpoint'"),
            "FAIL too_similar other");
  EXPECT_EQ(
      expecting("in = 'first.checkpoint/step'\ndiffers_from = 'whole.checkpoint/step'\nby_more_than = 5"),
      "FAIL too_similar step");
  EXPECT_EQ(expecting("in = 'first.checkpoint'\nhas_keys = ['step', 'scaler*']"), "FAIL key_absent keys");
  EXPECT_EQ(expecting("in = 'first.checkpoint'\nno_keys = 'r*'"), "FAIL key_present keys");
  EXPECT_EQ(expecting("in = 'first.checkpoint'\nvalues.step = 8"), "FAIL wrong_value step");
  EXPECT_EQ(expecting("run = 'second'\nagrees_with = 'whole'", "loses-hidden"), "FAIL diverged 8 gradients");
}

TEST_F(Verdicts, ASelectionOfNothingIsAnError) {
  const std::string same = "in = 'second.checkpoint'\nsame_as = 'whole.checkpoint'\n";
  for (const std::string& expectation :
       {same + "only = 'wieght'", same + "ignore = 'wieght'", same + "ignore = '*'",
        std::string("in = 'first.checkpoint/wieght'\nno_keys = 'a'"),
        std::string("in = 'first.checkpoint'\ndiffers_from = 'first.checkpoint/step'"),
        std::string("run = 'whole'\nagrees_with = 'first'")}) {
    EXPECT_EQ(expecting(expectation), "ERROR unusable_evidence") << expectation;
  }
}

TEST_F(Verdicts, KeysInAFileThatWeCannotReadAreNotKnownToBeAbsent) {
  scratch.write("own.yaml", "_orig_mod.w: 1");
  scratch.write("model.tflite", "0123TFL3_orig_mod.");
  scratch.write("own.bin", std::string("\0_orig_mod.", 11));
  for (const char* file : {"model.tflite", "own.bin", "own.yaml"}) {
    EXPECT_EQ(judge("", fmt::format("files.f = '{}'\n[[expect]]\nin = 'f'\nno_keys = '*_orig_mod*'", file)),
              "INCONCLUSIVE unread_format");
  }
}

TEST_F(Verdicts, WhatTheTrainerLacksIsASkipButAMisspellingIsAnError) {
  EXPECT_EQ(continues("", "options.compile = true"), "SKIP skipped");
  EXPECT_FALSE(result.folder);
  EXPECT_EQ(continues("", "options.compile = false"), "PASS");
  EXPECT_EQ(continues("", "stop = 'epoch_end + 4'"), "SKIP skipped");
  EXPECT_EQ(continues("", "stop = 13"), "SKIP skipped");
  EXPECT_EQ(continues("", "stop = 3"), "ERROR invalid_case");
  EXPECT_EQ(continues("", "options = { compile = true, complie = false }"), "ERROR invalid_case");
  EXPECT_EQ(first().place.line, 6);
  more = "options.complie = '-c'\noptions.lr = '--lr {value}'";
  EXPECT_EQ(continues("", "options.compile = true"), "ERROR invalid_case");
  EXPECT_THAT(first().message, HasSubstr("seems to misspell as \"complie\""));
  EXPECT_EQ(continues("", "options.lr = true"), "ERROR invalid_case");
  EXPECT_EQ(continues("", "ranks = 'other'"), "SKIP skipped");
}

TEST_F(Verdicts, WhatTheControlsAgreeOnIsStillComparedWhenTheRestVaries) {
  EXPECT_EQ(continues("jitters"), "INCONCLUSIVE not_reproducible 1");
  EXPECT_EQ(continues("jitters wrong-batch"), "FAIL diverged 8 data");
  EXPECT_EQ(continues("jitters loses-rng"), "FAIL state_not_restored 7 rng");
}

TEST_F(Verdicts, AScriptWithNoStopIsEndedAtItsFirstSaveAfterTheCut) {
  stop = "12";
  EXPECT_EQ(continues(""), "SKIP skipped");
  for (const std::string bugs :
       {"saves-often", "saves-often no-trace", "saves-often no-trace counts-from-zero"}) {
    EXPECT_EQ(
        expecting("run = 'second'\nstarts_after_step = 7\n[[expect]]\nrun = 'second'\ncontinues = 'whole'",
                  bugs),
        "PASS")
        << bugs;
    EXPECT_THAT(continues(bugs + " ignores-resume"), testing::StartsWith("FAIL")) << bugs;
    EXPECT_THAT(continues(bugs + " skips-a-step"), testing::StartsWith("FAIL")) << bugs;
  }
  EXPECT_EQ(continues("saves-often loses-rng"), "FAIL state_not_restored 8 rng");
  EXPECT_EQ(continues("saves-often no-trace loses-rng"), "FAIL diverged 9 other");
}

TEST_F(Verdicts, OfSeveralCheckpointsTheLatestMustBeResumed) {
  stop = "12";
  for (const char* pattern : {"{out}/{step}.json", "{out}/0*.json"}) {
    checkpoint = pattern;
    for (const std::string bugs : {"saves-often numbers-saves", "saves-often numbers-saves no-trace"}) {
      EXPECT_EQ(continues(bugs), "PASS") << pattern << bugs;
      EXPECT_THAT(continues(bugs + " takes-the-oldest"), testing::StartsWith("FAIL")) << pattern << bugs;
    }
  }
}

TEST_F(Verdicts, ACaseThatNeedsATraceOrAToleranceSkipsATrainerWithout) {
  const std::string rest = std::string(kRuns) + "[[expect]]\nrun = 'second'\nrestores = 'first'";
  EXPECT_EQ(judge("", "needs = 'trace'\n" + rest), "PASS");
  EXPECT_EQ(judge("no-trace", "needs = 'trace'\n" + rest), "SKIP skipped");
  EXPECT_EQ(judge("", "needs = ['trace', 'tolerance']\n" + rest), "SKIP skipped");
  EXPECT_EQ(judge("", "needs = 'trase'\n" + rest), "ERROR invalid_case");
}

TEST_F(Verdicts, AFindingNamesTheRankThatWroteItsTrace) {
  scratch.write("ranks.sh", fmt::format("mkdir -p \"$1/1\"; bash '{0}' \"$@\"; out=$1; shift\n"
                                        "BUGS=$SECOND CKPTCHECK_TRACE+=.1 bash '{0}' \"$out/1\" \"$@\"",
                                        source_path("fixtures/trainers/counter.sh").string()));
  const auto with = [&](const std::string& bugs) {
    const fs::path trainer = scratch.write("ranks.toml",
                                           "train = 'bash ranks.sh {out} {total} {stop}'\nresume = 'bash "
                                           "ranks.sh {out} {total} {stop} {out}/1/last.json'\n"
                                           "checkpoint = '{out}/last.json'\ntotal = 12\nenv.SECOND = '" +
                                               bugs + "'");
    return judge_with(trainer, std::string(kRuns) + "[[expect]]\nrun = 'second'\ncontinues = 'whole'");
  };
  EXPECT_EQ(with(""), "PASS");
  EXPECT_EQ(with("wrong-batch"), "FAIL diverged 8 data");
  EXPECT_EQ(first().rank, 1);
}

TEST_F(Verdicts, AnAlterationThatChangesNothingIsAnError) {
  for (const char* change :
       {"damage = [{ file = 'model.safetensor', delete = true }]", "damage = [{ truncate = 1.0 }]",
        "edit = [{ drop = 'nothing' }]", "edit = [{ rename = 'nothing', to = 'x' }]",
        "edit = [{ copy = 'nothing', to = 'x' }]",
        "edit = [{ file = 'config.json', set = 'nothing', value = 1 }]",
        "edit = [{ overwrite = 'exp_avg/model.norm.weight', bits = [0x100000000] }]"}) {
    EXPECT_EQ(on_reference(change, "run = 'second'\nrefuses = true"), "ERROR unusable_evidence") << change;
    EXPECT_EQ(first().place.line, 6);
  }
}

TEST_F(Verdicts, DamageIsDoneToACopy) {
  const fs::path model = scratch / "model";
  fs::create_directory(model);
  fs::copy(source_path("fixtures/llama-tiny/model"), scratch / "blobs");
  for (const fs::path& file : files_under(scratch / "blobs"))
    fs::create_symlink(scratch / "blobs" / file, model / file);
  const std::string before = read_file(model / "model.safetensors");
  EXPECT_EQ(on_reference("[files]\nm = 'model'\n[runs.third]\ninit = 'm'\ndamage = [{ truncate = 0.5 }]",
                         "run = 'third'\nrefuses = 'truncated'"),
            "PASS");
  EXPECT_TRUE(read_file(model / "model.safetensors") == before);
}

TEST_F(Verdicts, AnAttributeErrorIsAFindingUnlessItIsExpected) {
  EXPECT_EQ(
      on_reference("attributes = [{ set = 'dropuot', value = 0 }]", "run = 'second'\ncontinues = 'whole'"),
      "FAIL attribute_failed other");
  EXPECT_EQ(on_reference("attributes = [{ get = 'tied' }]", "run = 'second'\nrejects.tied = 'no'"),
            "FAIL not_rejected other");
  more = "options.attributes = '{value}'";
  EXPECT_EQ(continues("", "attributes = [{ get = 'tied' }]"), "INCONCLUSIVE not_observed");
}

TEST_F(Verdicts, AClassificationKeepsItsOwnStatusUnlessAnotherIsExpected) {
  const auto classify = [&](const std::string& report, const std::string& status) {
    return judge(
        "", fmt::format("[classify]\ntarget_keys = ['a']\n{}\n[[expect]]\nstatus = '{}'", report, status));
  };
  EXPECT_EQ(classify("", "PASS"), "INCONCLUSIVE not_loaded");
  EXPECT_EQ(classify("load_report = {}", "PASS"), "INCONCLUSIVE unaccounted_keys keys");
  EXPECT_EQ(classify("load_report.missing = ['a']", "PASS"), "FAIL incomplete_coverage keys");
  EXPECT_EQ(classify("load_report.loaded = ['a']", "FAIL"), "FAIL wrong_status keys");
  EXPECT_EQ(classify("load_report.missing = ['b']", "PASS"), "ERROR invalid_case");
}

}  // namespace
}  // namespace ckptcheck
