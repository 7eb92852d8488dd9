#include "harness/record/cuts.h"

#include <gtest/gtest.h>

namespace ckptcheck {
namespace {

using enum Component;

State shown(Component component, std::int64_t value) { return {{component, Tree{{"key", Value(value)}}}}; }

// The scaler skips the last of three steps, and then halves its scale.
std::int64_t cut_of_a_resume_with(std::int64_t scale) {
  Record ended;
  ended.stop = 3;
  ended.last_save = "last.pt";
  ended.files["last.pt"] = {};
  ended.trace = Trace{.probe = Probe{}};
  ended.trace->steps = {{.inputs = shown(kScaler, 8), .loss = 1, .after = {.state = shown(kWeights, 1)}},
                        {.inputs = shown(kScaler, 8), .loss = 1, .after = {.state = shown(kWeights, 2)}},
                        {.inputs = shown(kScaler, 8), .after = {.state = shown(kWeights, 2)}}};
  Record resumed;
  resumed.trace = Trace{.probe = Probe{}, .start = Moment{.state = shown(kWeights, 2)}};
  resumed.trace->start->state.merge(shown(kScaler, scale));
  return up_to_actual_cut(ended, resumed, 3, true).stop;
}

TEST(Cuts, TheScalerShowsWhetherASaveCameBeforeOrAfterASkippedStep) {
  EXPECT_EQ(cut_of_a_resume_with(8), 2);
  EXPECT_EQ(cut_of_a_resume_with(4), 3);
}

TEST(Cuts, ASaveOfWeightsThatTheScriptWentBackToIsNoOlderSave) {
  Record ended;
  ended.stop = 2;
  ended.last_save = "last.pt";
  ended.files["last.pt"] = {};
  ended.trace = Trace{.probe = Probe{}, .looks = {{2, shown(kWeights, 2)}}};
  for (const int weights : {1, 2})
    ended.trace->steps.push_back({.loss = 1, .after = {.state = shown(kWeights, weights)}});
  Record resumed;
  resumed.trace = Trace{.probe = Probe{}, .start = Moment{.state = shown(kWeights, 1)}};
  EXPECT_EQ(up_to_actual_cut(ended, resumed, 2, true).stop, 1);
  ended.trace->looks.front().state = shown(kWeights, 1);
  EXPECT_EQ(up_to_actual_cut(ended, resumed, 2, true).stop, 2);
}

TEST(Cuts, ACensusIsCountedAgainFromACutThatMovedBack) {
  const Census told{.looks = {{"update 8", {{"/step", Value(6)}}}, {"end"}}, .updates = 12};
  const Censuses corrected = counted_from_earlier({std::make_shared<const Census>(told)}, 2);
  EXPECT_EQ(corrected.at(0)->updates, 10);
  EXPECT_EQ(corrected.at(0)->look("update 8"), nullptr);
  EXPECT_EQ(corrected.at(0)->look("update 6")->at("/step"), Value(6));
  EXPECT_NE(corrected.at(0)->look("end"), nullptr);
}

}  // namespace
}  // namespace ckptcheck
