#include "harness/judge/late_events.h"

#include <gmock/gmock.h>

#include "harness/judge/laboratory_test.h"

namespace ckptcheck {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::Key;
using testing::Pair;

// Epochs have 10 steps. At train.py:7, which is taken before step 501, `rate` goes from 1 to 0.5.
class LateEventSearches : public testing::Test, public ScriptedLaboratory {
 protected:
  Outcome answer(const Experiment& experiment) const override {
    const std::int64_t start = experiment.head_start.steps;
    const bool has_met_it = start + 40 > 501 && start < 501;
    if (experiment.kind == Experiment::Kind::kEvents && start == 0) {
      const Value event =
          Value::Table{{"file", "/p/train.py"}, {"line", 7}, {"steps", Value::List{501, 801}}};
      const Value other =
          Value::Table{{"file", "/p/train.py"}, {"line", 9}, {"steps", Value::List{other_step}}};
      return ExperimentResult{
          .notes = Value::Table{{"events", other_step > 0 ? Value::List{event, other} : Value::List{event}},
                                {"gains", Value::Table{{"/epoch", 1}}},
                                {"end", end}}};
    }
    if (experiment.kind == Experiment::Kind::kEvents) return ExperimentResult{.live = changed};
    if (!has_met_it) return ExperimentResult{.impact = {short_of_it}, .live = Suspects{}};
    return ExperimentResult{.impact = {experiment.advance.empty() ? after_it : at_the_next, 531},
                            .live = live};
  }

  LateEvents search() {
    laboratory.period = 10;
    return cut_after_late_events({40, 30, {}, [this](const Search&) { return Found{culprits}; }}, laboratory);
  }

  std::string outcome() {
    const LateEvents events = search();
    if (events.lost) return events.lost->found.culprits.empty() ? "unproven" : "lost";
    return events.untested.empty() ? "exact" : "untested";
  }

  std::int64_t end = 1001, other_step = 0;
  Suspects changed{{.path = "/rate", .actual = 0.5, .expected = 1.0, .moves = false}, {.path = "/epoch"}};
  Suspects live{{.path = "/rate", .actual = 1.0, .expected = 0.5}};
  std::vector<Culprit> culprits{{live}};
  Effect short_of_it = Effect::kNone, after_it = Effect::kTraining, at_the_next = Effect::kNone;
};

TEST_F(LateEventSearches, AValueThatTheResumeSetsBackIsLostIfRestoringItHelps) {
  const LossAtEvent loss = search().lost.value();
  EXPECT_EQ(loss.event.place(), "train.py:7");
  EXPECT_THAT(made.at(1).head_start.counts, ElementsAre(Pair("/epoch", 49)));
  EXPECT_EQ(outcome(), "lost");
  culprits.clear();
  EXPECT_EQ(outcome(), "unproven");
  after_it = Effect::kCrash;
  EXPECT_EQ(outcome(), "unproven");
}

TEST_F(LateEventSearches, WhatTheHeadStartItselfMayHaveDoneIsNoFailure) {
  culprits.front().values.front().actual = 0.25;
  EXPECT_EQ(outcome(), "unproven");
  short_of_it = Effect::kTraining;
  EXPECT_EQ(outcome(), "untested");
  short_of_it = Effect::kNone;
  live.push_back({.path = "/epoch"});
  EXPECT_EQ(outcome(), "untested");
}

TEST_F(LateEventSearches, ABranchThatOnlyTheLongerHeadStartSkipsMayBeWhyTheRunsDiffer) {
  other_step = 461;
  EXPECT_FALSE(search().lost.has_value());
  other_step = 301;
  EXPECT_TRUE(search().lost.has_value());
}

TEST_F(LateEventSearches, ASilentLossIsFollowedToTheNextBranch) {
  after_it = Effect::kNone;
  EXPECT_THAT(search().harmless, ElementsAre(Key("rate")));
  EXPECT_EQ(made.back().skipped, 270);
  at_the_next = Effect::kTraining;
  EXPECT_EQ(outcome(), "lost");
}

TEST_F(LateEventSearches, ABranchThatChangesNothingOrIsNeverReachedNeedsNoResume) {
  changed.erase(changed.begin());
  EXPECT_EQ(outcome(), "exact");
  EXPECT_EQ(made.size(), 2);
  made.clear();
  end = 401;
  EXPECT_THAT(search().untested, IsEmpty());
  EXPECT_EQ(made.size(), 1);
}

}  // namespace
}  // namespace ckptcheck
