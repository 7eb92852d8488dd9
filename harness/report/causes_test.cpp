#include "harness/report/causes.h"

#include "harness/report/results_test.h"

namespace ckptcheck {
namespace {

using enum Component;
using testing::ElementsAre;
using testing::IsEmpty;

class Causes : public ResultsTest {
 protected:
  // "CODE COMPONENT: CASES" for each.
  static Words shown(const std::vector<Cause>& causes) {
    Words lines;
    for (const auto& [first, cases] : causes) {
      Words names;
      for (const CaseResult* result : cases) names.push_back(result->name);
      lines.push_back(fmt::format("{} {}: {}", first->code,
                                  first->component ? name_of(*first->component) : "-", join(names, " ")));
    }
    return lines;
  }
  Words causes() const { return shown(root_causes(suite.cases)); }

  static Finding advising(std::string remedy, Finding finding) {
    finding.remedy = std::move(remedy);
    return finding;
  }
  static Finding with_fact(const char* name, const char* value, Finding finding) {
    finding.facts[name] = value;
    return finding;
  }
};

TEST_F(Causes, OnlyFailingFindingsOfFailingCasesCount) {
  add("passes");
  add("errs", {with_status(Status::kError, "run_failed", "It broke.")});
  add("known", {finding("diverged", kData)}).status = Status::kSkip;
  EXPECT_THAT(causes(), IsEmpty());
  add("fails", {finding("diverged", kRng), with_status(Status::kInconclusive, "not_observed", "Unseen.")});
  EXPECT_THAT(causes(), ElementsAre("diverged rng: fails"));
}

TEST_F(Causes, OneLostComponentIsOneCauseWhateverTheCodeOrKey) {
  add("a", {finding("wrong_start_step", kStep, "step"), finding("state_not_restored", kStep),
            finding("state_not_restored", kRng, "torch"), finding("wrong_step_count", kStep)});
  add("b", {advising("In other words.", finding("diverged", kRng, "numpy"))});
  add("c", {finding("wrong_step_count", kStep)});
  EXPECT_THAT(causes(), ElementsAre("wrong_start_step step: a c", "state_not_restored rng: a b"));
}

TEST_F(Causes, OtherStateIsToldApartByItsKeyOrElseItsFile) {
  add("a", {finding("state_not_restored", kOther, "patience"), finding("diverged", kOther, "best")});
  add("b", {with_fact("file", "state.json", finding("diverged", kOther, "patience"))});
  add("c", {with_fact("file", "best.pt", finding("diverged", kOther))});
  add("d", {with_fact("file", "export.pt", finding("diverged", kOther))});
  EXPECT_THAT(causes(), ElementsAre("state_not_restored other: a b", "diverged other: a", "diverged other: c",
                                    "diverged other: d"));
}

TEST_F(Causes, ASymptomIsLeftOutUnlessItIsAllThatACaseHas) {
  Finding symptom = finding("diverged", kWeights);
  symptom.is_symptom = true;
  add("a", {symptom, finding("diverged", kData)});
  EXPECT_THAT(causes(), ElementsAre("diverged data: a"));
  add("b", {symptom});
  EXPECT_THAT(causes(), ElementsAre("diverged data: a", "diverged weights: b"));
}

TEST_F(Causes, CrashesAreToldApartByTheirCause) {
  add("a", {with_fact("cause", "overwritten_in_place", finding("nothing_recoverable")),
            with_fact("cause", "data_not_synced", finding("nothing_recoverable"))});
  add("b", {with_fact("cause", "data_not_synced", finding("nothing_recoverable"))});
  EXPECT_THAT(causes(), ElementsAre("nothing_recoverable -: a", "nothing_recoverable -: a b"));
}

TEST_F(Causes, TwoFaultsInOneComponentAreBothShown) {
  const Finding workers = advising("Seed the workers.", finding("diverged", kRng));
  add("a", {workers});
  add("b", {finding("state_not_restored", kRng), workers});
  add("c", {advising("Give the loader a generator.", finding("diverged", kRng))});
  EXPECT_THAT(causes(), ElementsAre("diverged rng: a b", "state_not_restored rng: b", "diverged rng: c"));
}

TEST_F(Causes, ALongerRemedyOrAStateFilesCopyIsNoSecondFault) {
  add("a", {finding("state_not_restored", kEma),
            with_fact("file", "last.pt", advising("Save it.", finding("diverged", kEma)))});
  add("b", {advising("Repair ema. Or ignore it.", finding("state_not_restored", kEma))});
  add("c", {advising("Repair ema. Or list it.", finding("diverged", kEma))});
  EXPECT_THAT(causes(), ElementsAre("state_not_restored ema: a b c"));
}

TEST_F(Causes, AConsequenceFoldsUnderTheCauseInItsOwnCase) {
  add("a", {finding("trees_differ", kWeights), finding("state_not_restored", kRng)});
  add("b", {finding("state_not_restored", kData)});
  EXPECT_THAT(causes(), ElementsAre("state_not_restored rng: a", "state_not_restored data: b"));
}

TEST_F(Causes, AConsequenceFoldsUnderWhatOtherCasesLose) {
  add("loss", {finding("diverged", kOther, "loss"), finding("trees_differ", kWeights)});
  add("gradients", {finding("diverged", kGradients)});
  add("position", {finding("wrong_value", kData)});
  add("named", {finding("state_not_restored", kRng), finding("diverged", kData)});
  EXPECT_THAT(causes(), ElementsAre("state_not_restored rng: named loss gradients",
                                    "diverged data: named loss gradients position"));
}

TEST_F(Causes, AConsequenceThatNothingExplainsIsACause) {
  add("ema", {finding("state_not_restored", kEma)});
  add("rotation", {finding("checkpoint_left"), finding("trees_differ", kWeights)});
  add("a", {finding("diverged", kOther, "loss")});
  add("b", {finding("diverged", kOther, "loss")});
  EXPECT_THAT(causes(), ElementsAre("state_not_restored ema: ema", "checkpoint_left -: rotation",
                                    "trees_differ weights: rotation", "diverged other: a b"));
}

TEST_F(Causes, ALostRngStateExplainsNeitherOtherKeysNorACaseWithNoResume) {
  add("a", {finding("state_not_restored", kRng)});
  add("prefix", {finding("trees_differ", kKeys)});
  add("parity", {finding("wrong_value", kWeights)});
  specs.back().runs.pop_back();
  EXPECT_THAT(causes(), ElementsAre("state_not_restored rng: a", "trees_differ keys: prefix",
                                    "wrong_value weights: parity"));
}

TEST_F(Causes, AnObstacleIsGivenOnceWhateverTheRunAndEachMistakeByItself) {
  for (const int step : {1, 2}) {
    Finding noise = with_status(Status::kInconclusive, "not_reproducible", fmt::format("At step {}.", step));
    noise.step = step;
    add(fmt::format("noisy{}", step), {noise});
  }
  add("a", {with_status(Status::kError, "run_failed", "Run \"whole\" exited; see /kept/3/log.")});
  add("b", {with_status(Status::kError, "run_failed", "Run \"first\" exited; see /kept/4/log.")});
  add("c", {with_status(Status::kError, "invalid_case", "unknown key \"titel\"")});
  add("d", {with_status(Status::kError, "invalid_case", "unknown key \"resmue\"")});
  add("fails", {finding("diverged", kRng)});
  EXPECT_THAT(shown(obstacles(suite.cases)),
              ElementsAre("run_failed -: a b", "invalid_case -: c", "invalid_case -: d",
                          "not_reproducible -: noisy1 noisy2"));
}

TEST(SkipReasons, ThoseThatDifferInAQuotedNameAreOne) {
  const std::vector<SkipReason> reasons = skip_reasons({{"a", "It is too short."},
                                                        {"b", "No option \"ema\"."},
                                                        {"c", "No option \"bf16\"."},
                                                        {"d", "No option \"ema\"."},
                                                        {"e", "No option \"compile\"."}});
  ASSERT_EQ(reasons.size(), 2);
  EXPECT_EQ(reasons[0].text, "No option \"ema\", \"bf16\" or \"compile\"");
  EXPECT_THAT(reasons[0].cases, ElementsAre("b", "c", "d", "e"));
  EXPECT_EQ(reasons[1].text, "It is too short");
}

}  // namespace
}  // namespace ckptcheck
