#include <gtest/gtest.h>

#include "harness/discover/cuts.h"
#include "harness/discover/length.h"
#include "harness/discover/resume_candidates.h"
#include "harness/discover/saves.h"

namespace ckptcheck {
namespace {

using Source = ProgramOption::Source;

// Each event is a number of steps, "PATH" for a write, or "SOURCE>PATH" for a rename, under /project.
Sightings seen(const Words& events) {
  Sightings sightings;
  for (const std::string& each : events) {
    const std::size_t arrow = each.find('>');
    Value event = Value::Table{{"event", "write"}, {"path", "/project/" + each.substr(arrow + 1)}};
    if (is_digits(each)) event = Value::Table{{"event", "step"}, {"steps", std::stoll(each)}};
    if (arrow != std::string::npos) {
      event["event"] = "rename";
      event["source"] = "/project/" + each.substr(0, arrow);
    }
    sightings.add(Node(event, "sightings"));
  }
  return sightings;
}

std::vector<Series> series_in(const Words& events) {
  return find_series(seen(events), [](const fs::path& /*path*/) { return fs::path(); });
}

Words patterns(const Words& events, const Words& of_another_run = {}) {
  Words found;
  for (const Series& each : series_in(events))
    found.push_back(pattern_of(each, "/project", {series_in(of_another_run)}));
  return found;
}

TEST(Saves, ANumberIsTheStepOnlyIfItEqualsTheUpdates) {
  EXPECT_EQ(patterns({"5", "resnet18_epoch=0-step=005.ckpt", "10", "resnet18_epoch=1-step=010.ckpt"}),
            Words{"resnet18_epoch={number}-step={step}.ckpt"});
  EXPECT_EQ(patterns({"5", "4.pt", "10", "9.pt"}), Words{"{number}.pt"});
}

TEST(Saves, ANumberedFolderIsOneCheckpointWithAllItsRanks) {
  EXPECT_EQ(patterns({"2", "out/step_2/rank1/a.pt", "out/step_2/rank0/a.pt", "out/step_2/b.pt", "4",
                      "out/step_4/rank0/a.pt", "out/step_4/rank1/a.pt", "out/step_4/b.pt", "out/log.txt"}),
            Words{"out/step_{step}"});
}

TEST(Saves, AFixedFolderOfPartsIsOneCheckpoint) {
  EXPECT_EQ(patterns({"2", "last/model.safetensors", "last/optimizer.bin", "4", "last/model.safetensors",
                      "last/optimizer.bin"}),
            Words{"last"});
}

TEST(Saves, AFolderWithAnInputInItIsNoCheckpoint) {
  Sightings sightings = seen({"2", "work/optimizer.pt", "4", "work/optimizer.pt"});
  const auto is_folder = [&] {
    return find_series(sightings, [](const fs::path& /*path*/) { return fs::path(); }).at(0).is_folder;
  };
  sightings.reads = {"/project/work/optimizer.pt"};
  EXPECT_TRUE(is_folder());
  sightings.reads.emplace_back("/project/work/teacher.pt");
  EXPECT_FALSE(is_folder());
}

TEST(Saves, TheOtherFilesOfASaveAreNamedByItsNumber) {
  const std::vector<Series> all =
      series_in({"2", "d/v2_01.pt", "g_01.pt", "best.pt", "4", "d/v2_02.pt", "g_02.pt"});
  EXPECT_EQ(companions_of(all.at(1), all), Words{"{checkpoint_folder}/../g_{padded_number}.pt"});
}

TEST(Saves, ASaveHasTheNameToWhichItIsRenamed) {
  EXPECT_EQ(patterns({"2", "tmp/a.pt", "tmp>step2", "4", "tmp/a.pt", "tmp>step4"}), Words{"step{step}"});
}

TEST(Saves, RotationByRenamingLeavesTheFirstName) {
  const std::vector<Series> all = series_in({"2", "last.pt", "4", "last.pt>old.pt", "last.pt"});
  EXPECT_EQ(all.at(0).saves,
            (std::map<std::int64_t, fs::path>{{2, "/project/last.pt"}, {4, "/project/last.pt"}}));
}

TEST(Saves, AFolderWithADateOrAnotherNameInTheNextRunIsAWildcard) {
  EXPECT_EQ(patterns({"2", "runs/2031-05-17/09-30-00/last.pt"}), Words{"runs/*/*/last.pt"});
  EXPECT_EQ(patterns({"2", "logs/version_0/last.pt"}, {"2", "logs/version_1/last.pt"}),
            Words{"logs/version_*/last.pt"});
  EXPECT_EQ(patterns({"2", "gpt2-124m/last.pt"}, {"2", "gpt2-124m/last.pt"}), Words{"gpt2-124m/last.pt"});
}

TEST(Saves, AFileThatOnlyOneRunWritesIsNotTakenForAnother) {
  EXPECT_EQ(patterns({"2", "model-2.pt", "4", "model-4.pt", "ema_final.pt"}, {"2", "model-2.pt"}),
            (Words{"ema_final.pt", "model-{step}.pt"}));
}

Words ways(const std::vector<ProgramOption>& options, const Words& command = {"python", "train.py"}) {
  Words lines;
  for (const WayToResume& way : resume_candidates(command, options, {}))
    lines.push_back(join(way.command, " "));
  return lines;
}

TEST(ResumeCandidates, WhatIsCalledResumeComesBeforeAWarmStartAndOtherOptionsAreLeftAlone) {
  const Words found = ways(
      {{.name = "--pretrained"}, {.name = "--data"}, {.name = "--save-checkpoint"}, {.name = "--resume"}});
  EXPECT_EQ(found.front(), "python train.py --resume {checkpoint}");
  EXPECT_TRUE(contains(found, "python train.py --pretrained {checkpoint}"));
  EXPECT_EQ(join(found).find("--data"), std::string::npos);
  EXPECT_EQ(join(found).find("--save"), std::string::npos);
}

TEST(ResumeCandidates, EachInterfaceGetsItsOwnSyntax) {
  EXPECT_EQ(ways({{.source = Source::kHydra, .name = "a.resume"}}).front(),
            "python train.py a.resume=\"{checkpoint}\"");
  EXPECT_EQ(
      ways({{.source = Source::kVariable, .name = "init_from", .choices = {"resume", "scratch"}}}).front(),
      "python train.py --init_from=resume");
  EXPECT_EQ(ways({{.source = Source::kEnvironment, .name = "RESUME"}}, {"env", "RESUME=", "./run"}).front(),
            "env RESUME= RESUME={checkpoint} ./run");
  EXPECT_EQ(ways({{.name = "--resume", .is_switch = true, .before = "fit"}}, {"cli", "fit"}).front(),
            "cli --resume fit");
  EXPECT_EQ(ways({{.name = "--resume"}}, {"sh", "-c", "cd a && ./run"}).front(),
            "sh -c cd a && ./run '--resume' '{checkpoint}'");
}

TEST(ResumeCandidates, TheWordsGoToTheScriptAndNotToWhatItIsPipedInto) {
  EXPECT_EQ(by_appending({"bash", "-c", "cd a && python t.py --n 1 2>&1 | tee log"}, {"-r"}).command.back(),
            "cd a && python t.py --n 1 '-r' 2>&1 | tee log");
}

TEST(Advice, AScriptThatSavesTooSeldomIsToldOfItsOwnFlag) {
  const Sightings sightings{.options = {{.name = "--save_total_limit", .value = 3},
                                        {.name = "--save_steps", .value = 500.0},
                                        {.name = "--logging_steps", .value = 500}}};
  EXPECT_EQ(advice_on_saving(sightings, false),
            "Have it save more often, by a small value for --save_steps (now 500).");
}

std::map<std::string, std::vector<std::int64_t>> steps_by_name(const Cuts& cuts) {
  std::map<std::string, std::vector<std::int64_t>> steps;
  for (std::size_t i = 0; i < cuts.of_a_kind; ++i) steps[cuts.chosen[i].name] = cuts.chosen[i].steps;
  return steps;
}

TEST(Cuts, TheyFallInsideAnEpochOnItsBoundaryAndInTheSecond) {
  const Discovered discovered{
      .saves = {2, 4, 6, 8, 10, 12, 14, 16, 18}, .total = 18, .epoch_ends = {6, 12}, .seconds = 1};
  const Cuts cuts = choose_cuts(discovered, 100);
  EXPECT_EQ(steps_by_name(cuts),
            (std::map<std::string, std::vector<std::int64_t>>{{"first_epoch", {4}},
                                                              {"epoch_end", {6}},
                                                              {"later_epoch", {10}},
                                                              {"resume_of_a_resume", {6, 12}},
                                                              {"late", {16}}}));
  EXPECT_EQ(cuts.untested, Words{});
  EXPECT_EQ(cuts.chosen.size(), 9);
  for (const Cut& cut : cuts.chosen) EXPECT_FALSE(case_of(cut).invalid.has_value()) << cut.name;
}

TEST(Cuts, AnotherSeriesOfCheckpointsGetsACutEvenIfTimeIsShort) {
  Discovered discovered{.saves = {4, 8, 16}, .total = 18, .epoch_ends = {6, 12}, .seconds = 100};
  Discovered other = discovered;
  other.checkpoint = "\"epoch\".pt";
  other.saves = {6, 12, 18};
  discovered.others = {other};
  const Cuts cuts = choose_cuts(discovered, 4);
  EXPECT_EQ(steps_by_name(cuts),
            (std::map<std::string, std::vector<std::int64_t>>{{"later_epoch", {8}},
                                                              {"first_epoch", {4}},
                                                              {"resume_of_a_resume", {4, 8}},
                                                              {"later_epoch_of_series_2", {12}}}));
  EXPECT_FALSE(case_of(cuts.chosen.back()).invalid.has_value());
  EXPECT_EQ(join(cuts.untested).find("no save fell"), std::string::npos);
}

TEST(Cuts, ABestModelIsComparedBeforeABetterOneReplacesIt) {
  const Cuts cuts = choose_cuts(
      {.saves = {4, 8, 12, 16, 20, 24}, .best_saves = {4, 8, 20, 24}, .total = 24, .seconds = 1}, 100);
  const Cut& cut = cuts.chosen.at(cuts.of_a_kind - 1);
  EXPECT_EQ(cut.steps, std::vector<std::int64_t>{8});
  EXPECT_EQ(cut.total, 16);
}

TEST(Cuts, TheLastSaveIsCutIfSomethingShowsTheStepsAfterIt) {
  Discovered discovered{.saves = {10, 20}, .total = 25, .seconds = 1};
  EXPECT_FALSE(steps_by_name(choose_cuts(discovered, 100)).contains("last_save"));
  discovered.shows_its_end = true;
  EXPECT_EQ(steps_by_name(choose_cuts(discovered, 100)).at("last_save"), std::vector<std::int64_t>{20});
}

TEST(Cuts, AScriptThatPicksItsOwnCheckpointIsCutWhereItsNumberGetsAnotherDigit) {
  Discovered discovered{.saves = {8, 9, 10, 11, 12}, .another_digit = 10, .total = 12, .seconds = 1};
  discovered.resume = {"--resume {checkpoint}"};
  EXPECT_FALSE(steps_by_name(choose_cuts(discovered, 100)).contains("another_digit"));
  discovered.resume = {"the same command"};
  EXPECT_EQ(steps_by_name(choose_cuts(discovered, 100)).at("another_digit"), std::vector<std::int64_t>{10});
}

TEST(Cuts, OneFallsAmongTheSavesThatWereSeenAfterTheTotal) {
  const Cuts cuts =
      choose_cuts({.saves = {5, 10, 15}, .later_saves = {20, 25, 30}, .total = 15, .seconds = 1}, 100);
  const Cut& cut = cuts.chosen.at(cuts.of_a_kind);
  EXPECT_EQ(cut.steps, std::vector<std::int64_t>{25});
  EXPECT_EQ(cut.total, 30);
}

TEST(Cuts, AHeadStartKeepsTheSavesAndIfItCanTheEpochsInTheirPlaces) {
  const auto period_of = [](const std::set<std::int64_t>& epoch_ends, bool goes_on = true) {
    const Discovered discovered{.saves = {4, 8, 12, 16, 20, 24, 28},
                                .total = 28,
                                .stop_at_total = goes_on,
                                .epoch_ends = epoch_ends,
                                .seconds = 1};
    return recurrence_of(discovered, choose_cuts(discovered, 100)).value_or(Recurrence{}).period;
  };
  EXPECT_EQ(period_of({}), 4);
  EXPECT_EQ(period_of({6, 12, 18, 24}), 12);
  EXPECT_EQ(period_of({7, 14, 21}), 4);
  EXPECT_EQ(period_of({}, false), 0);
}

TEST(Cuts, APinLeavesAScriptThatPicksItsOwnCheckpointAChoice) {
  Discovered discovered{.checkpoint = "ckpt_{step}.pt", .saves = {4, 8, 12, 16}, .total = 16, .seconds = 1};
  discovered.resume = {"--resume {checkpoint}"};
  EXPECT_EQ(cut_to_pin(discovered), 4);
  discovered.resume = {"the same command"};
  EXPECT_EQ(cut_to_pin(discovered), 8);
  discovered.another_digit = 12;
  EXPECT_EQ(cut_to_pin(discovered), 12);
}

TEST(Cuts, WhatTheSavesOrTheTimeDoNotAllowIsListed) {
  const Cuts cuts =
      choose_cuts({.saves = {5, 10, 15}, .total = 15, .epoch_ends = {5, 10}, .seconds = 100}, 1);
  EXPECT_EQ(steps_by_name(cuts), (std::map<std::string, std::vector<std::int64_t>>{{"later_epoch", {10}}}));
  EXPECT_EQ(cuts.untested.size(), 3);
  EXPECT_EQ(cuts.untested.front(), "A cut inside an epoch, since the script saves only between epochs.");
}

TEST(TrainerText, AnyWordOfTheCommandComesBackAsItWas) {
  const Words command{"python", "a b.py", "",        "it's", "{out}",
                      "{{x}}",  "$HOME",  "a\\b\"c", "é\n#", "{'a': 1}"};
  const fs::path folder = fs::canonical(fs::temp_directory_path());
  const TrainerFile trainer =
      trainer_of({.command = command, .folder = folder, .out = folder, .checkpoint = "{step}.pt", .total = 4},
                 folder / "elsewhere" / "trainer.toml");
  Words filled;
  for (const std::string& word : trainer.train) filled.push_back(fill(word, {{"out", "?"}, {"x", "?"}}));
  EXPECT_EQ(filled, command);
  EXPECT_EQ(trainer.folder(), folder);
  EXPECT_EQ(trainer.checkpoint, "{step}.pt");
}

}  // namespace
}  // namespace ckptcheck
