#include "harness/judge/resharding.h"

#include <cstdint>
#include <iterator>
#include <optional>
#include <string>
#include <vector>

#include "harness/judge/traced_records_test.h"

namespace ckptcheck {
namespace {

using enum Component;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Optional;

class OtherWorldSize : public TracedRecords {
 protected:
  static State holding(const Value& weight, const Tree& moments = {}) {
    return {{kWeights, {{"w", weight}}}, {kOptimizer, moments}};
  }

  // A run that makes no step, with one state for each rank.
  static Record on_ranks(const std::vector<State>& states) {
    Record run{.world_size = std::ssize(states)};
    for (const State& state : states) {
      (run.trace ? run.other_ranks.emplace_back() : run.trace.emplace()) =
          Trace{.probe = Probe{}, .start = Moment{{}, state}, .end = Moment{{}, state}};
    }
    return run;
  }

  Judgement restored(const Record& saver, const Record& resumed) {
    return judged_as(Question::kRestores, {&saver, &resumed}, {});
  }

  std::string restores(const std::vector<State>& saved, const std::vector<State>& resumed) {
    return summary_of(restored(on_ranks(saved), on_ranks(resumed)));
  }

  PerRank from_to(std::int64_t usual, std::int64_t resumed, bool rates_agree = false) {
    whole.world_size = usual;
    second.world_size = resumed;
    return {{Question::kContinues, {&first, &second}, {&whole}}, rates_agree};
  }

  std::optional<Divergences> rates() {
    return compare_rates({Question::kContinues, {&first, &second}, {&whole}}, {.rtol = 1e-3, .atol = 1});
  }
};

TEST_F(OtherWorldSize, EveryRankMustStartWithWeightsThatSomeRankSaved) {
  const State right = holding("float32[4] a");
  EXPECT_EQ(restores({right}, {right, right}), "PASS");
  const Judgement wrong = restored(on_ranks({right}), on_ranks({right, holding("float32[4] 0")}));
  EXPECT_EQ(summary_of(wrong), "FAIL weights/w");
  EXPECT_EQ(wrong.grounds.at(0).rank, 1U);
}

TEST_F(OtherWorldSize, AMomentMayMoveToAnotherRankButMayNotVanishOrChange) {
  const auto with = [](const Tree& moments) { return holding("float32[4] w", moments); };
  const Tree a{{"a", Value("float32[2] a")}};
  const Tree b{{"b", Value("float32[2] b")}};
  const State both = with({*a.begin(), *b.begin()});
  EXPECT_EQ(restores({both}, {with(a), with(b)}), "PASS");
  EXPECT_EQ(restores({with(a), with(b)}, {both}), "PASS");
  EXPECT_EQ(restores({with(a), with(b)}, {with(a)}), "FAIL optimizer/b");
  EXPECT_EQ(restores({with(a), with(b)}, {with({*a.begin(), {"b", Value("float32[2] 0")}})}),
            "FAIL optimizer/b");
}

TEST_F(OtherWorldSize, OtherPiecesOrOtherNamesOfTheWeightsCannotBeCompared) {
  const Judgement pieces = restored(on_ranks({holding("float32[2] a"), holding("float32[2] b")}),
                                    on_ranks({holding("float32[4] c")}));
  EXPECT_EQ(summary_of(pieces), "INCONCLUSIVE");
  EXPECT_THAT(pieces.grounds.at(0).detail, HasSubstr("other pieces of weights/w"));

  const State renamed{{kWeights, {{"module.w", Value("float32[4] a")}}}};
  EXPECT_EQ(restores({holding("float32[4] a")}, {renamed, renamed}), "INCONCLUSIVE");
}

TEST_F(OtherWorldSize, ARankThatDoesNotShowItsStartIsNoPassButLeavesTheLossesToDecide) {
  const State state = holding("float32[4] a");
  const Record saver = on_ranks({state});
  std::vector<Record> unseen(3, on_ranks({state, state}));
  unseen[0].trace.reset();
  unseen[1].other_ranks.front().start.reset();
  unseen[2].other_ranks.front().start = Moment{};
  for (const Record& resumed : unseen) {
    EXPECT_EQ(summary_of(restored(saver, resumed)), "INCONCLUSIVE");
    EXPECT_THAT(not_resharded({&saver, &resumed}, 1, false), IsEmpty());
  }
}

TEST_F(OtherWorldSize, LearningRatesAgreeOnlyIfEveryOneOfBothRunsWasSeen) {
  EXPECT_THAT(rates(), Optional(IsEmpty()));
  for (Record* run : {&second, &whole}) {
    run->trace->steps.pop_back();
    EXPECT_FALSE(rates());
    start_over();
    at(*run, 9).inputs.erase(kSchedule);
    EXPECT_FALSE(rates());
    run->trace.reset();
    EXPECT_FALSE(rates());
    start_over();
  }
}

TEST_F(OtherWorldSize, AScheduleThatShowsNoLearningRateDoesNotShowThatTheyAgree) {
  in_every_step([](Step& step) { step.inputs[kSchedule].erase("rate/Adam/0"); });
  EXPECT_FALSE(rates());
}

TEST_F(OtherWorldSize, AllOfTheScheduleInATrainersOwnTraceIsTakenForLearningRates) {
  at(second, 9).inputs[kSchedule]["Decay/at"] = Value(18);
  EXPECT_THAT(rates(), Optional(IsEmpty()));
  let_the_trainer_write_its_traces();
  EXPECT_EQ(rates().value().at(0).step, 9);
}

TEST_F(OtherWorldSize, ANameIsOneRanksOnlyIfEachSideHasAsManyAsItHasRanks) {
  struct Case {
    std::int64_t usual_ranks, usual_files, ranks, files;
    bool is_per_rank;
  };
  const auto below = [](std::int64_t files) {
    return [files](const std::string& name) { return std::stoll(name.substr(name.find('-') + 1)) < files; };
  };
  for (const auto& [usual_ranks, usual_files, ranks, files, is_per_rank] :
       {Case{4, 4, 2, 2, true}, Case{2, 2, 1, 0, true}, Case{2, 2, 1, 2, false}, Case{4, 4, 2, 9, false},
        Case{4, 3, 2, 2, false}, Case{2, 2, 2, 2, false}}) {
    EXPECT_EQ(from_to(usual_ranks, ranks).is_numbered_by_rank("rank-1", below(files), below(usual_files)),
              is_per_rank)
        << usual_files << " of " << usual_ranks << ", " << files << " of " << ranks;
  }
}

TEST_F(OtherWorldSize, AListOfTwoThatOneRankNoLongerSavesWasNotOneForEachRank) {
  const auto among = [](const Words& keys) {
    return [keys](const std::string& key) { return contains(keys, key); };
  };
  const auto usual = among({"ema/0", "ema/1"});
  EXPECT_FALSE(from_to(2, 1).is_numbered_by_rank("ema/1", among({}), usual));
  EXPECT_TRUE(from_to(2, 1).is_numbered_by_rank("ema/1", among({"ema"}), usual));
  EXPECT_TRUE(from_to(2, 1).is_numbered_by_rank("ema/1", among({"ema/0"}), usual));
}

TEST_F(OtherWorldSize, OnlyStateOfOneRankAndCountsThatScaleWithTheRanksAreExcused) {
  struct Case {
    const char* what;
    std::optional<Leaf> resumed, unbroken;
    Component component;
    bool is_excused;
  };
  const auto contents = [](const std::optional<Leaf>& leaf, Component component) {
    return leaf ? Contents{{{"key", *leaf}}, {{"key", Label{component}}}} : Contents{};
  };
  const PerRank halved = from_to(4, 2);
  for (const auto& [what, resumed, unbroken, component, is_excused] :
       {Case{"an RNG", Value(1), Value(7), kRng, true},
        Case{"a further data position", Value(1), {}, kData, true},
        Case{"a position with unseen rates", Value(1), Value(7), kSchedule, false},
        Case{"a world size", Value(2), Value(4), kOther, true},
        Case{"a batch size", Value(16), Value(8), kOther, true},
        Case{"another count", Value(5), Value(12), kOther, false},
        Case{"a float", Value(2.0), Value(4.0), kOther, false},
        Case{"a further count", Value(2), {}, kOther, false},
        Case{"weights", floats({2, 2}), floats({4, 4}), kWeights, false}}) {
    EXPECT_EQ(
        halved.excuse("key", contents(resumed, component), contents(unbroken, component), false).has_value(),
        is_excused)
        << what;
  }
  // Cut after 6 of 12 steps, a counter that starts again is at half by chance.
  EXPECT_FALSE(halved.excuse("key", contents(Value(6), kOther), contents(Value(12), kOther), true));
}

}  // namespace
}  // namespace ckptcheck
