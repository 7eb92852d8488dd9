#include "harness/record/trace.h"

#include <gmock/gmock.h>

#include <cmath>

#include "harness/judge/divergence.h"
#include "testing/scratch.h"

namespace ckptcheck {
namespace {

using testing::HasSubstr;

const char* const kHeader = "{\"event\": \"header\", \"format\": \"ckptcheck-trace\", \"version\": 1}\n";

TEST(Trace, ABadTraceIsRefusedWithItsLine) {
  const std::string header = kHeader;
  const std::vector<std::pair<std::string, std::string>> table{
      {R"({"event": "step"})", ":1: a trace must begin with its header"},
      {header + header, ":2: a second header"},
      {R"({"event": "header", "format": "ckptcheck-trace", "version": 2})", "version 1, not 2"},
      {header + R"({"event": "stpe"})", ":2: event: unknown name \"stpe\"; did you mean \"step\"?"},
      {header + R"({"event": "step", "gradeints": {}})", "did you mean \"gradients\"?"},
      {header + R"({"event": "end", "state": {"wieghts": 1}})", "did you mean \"weights\"?"},
      {header + R"({"event": "end", "state": {"weights": null}})", "leave out what was not observed"},
      {header + R"({"event": "step", "loss": "low"})", "loss: expected a number"},
      {header + "{\"event\": \"end\"}\n{\"event\": \"step\"}", ":3: a \"step\" event follows the end"},
      {header + "{\"event\": \"step\"}\n{\"event\": \"start\"}", ":3: the start must come once"},
      {header + R"({"event": "load", "target_keys": ["a"], "missing": ["b"]})",
       "\"b\" is not one of the target keys"},
      {header + R"({"event": "ste)", ":2: not valid JSON"}};
  const Scratch scratch;
  for (const auto& row : table)
    EXPECT_THAT(error_of([&] { read_trace(scratch.write("t", row.first)); }), HasSubstr(row.second));
}

TEST(Trace, ARunThatDiedInALineKeepsTheLinesBefore) {
  const Scratch scratch;
  const Trace trace = read_trace(
      scratch.write("t", std::string(kHeader) + "{\"event\": \"step\", \"loss\": \"-inf\"}\n{\"eve"), true);
  ASSERT_EQ(trace.steps.size(), 1);
  EXPECT_TRUE(std::isinf(trace.steps[0].loss.value()));
}

TEST(Divergence, TheEarliestCauseOfAStepIsNamed) {
  using enum Component;
  const Tree same{{"", Value(1)}};
  const Tree other{{"", Value(2)}};
  const Step control{{{kRng, same}, {kData, same}, {kSchedule, same}},
                     1.0,
                     same,
                     {1, {{kWeights, same}, {kOptimizer, same}}}};
  Step step = control;
  const auto cause = [&](const Tolerance& tolerance = {}) {
    const Divergences found =
        earliest(all_divergences({nullptr, {&control, &step}}, {nullptr, {&control, &control}}, tolerance));
    return found.empty() ? "none"
                         : fmt::format("{} {}", found.front().step, name_of(found.front().component));
  };
  EXPECT_EQ(cause(), "none");
  step.after.state[kWeights] = other;
  EXPECT_EQ(cause(), "2 weights");
  step.after.state[kOptimizer] = other;
  EXPECT_EQ(cause(), "2 optimizer");
  step.gradients = other;
  step.loss = 1.001;
  EXPECT_EQ(cause(), "2 gradients");
  EXPECT_EQ(cause({.rtol = 0.01}), "none");
  EXPECT_EQ(cause({.rtol = 0.0001}), "2 gradients");
  step.inputs[kSchedule] = other;
  EXPECT_EQ(cause({.rtol = 100}), "2 schedule");
  step.inputs[kData] = other;
  EXPECT_EQ(cause(), "2 data");
  step.inputs[kRng] = other;
  EXPECT_EQ(cause(), "2 rng");
}

TEST(ProbeTrace, OfVersion1StillOpensWhole) {
  const Trace trace = read_trace(source_path("fixtures/formats/v1-more/trace.jsonl"));
  EXPECT_TRUE(trace.probe && trace.load && trace.start && trace.end && !trace.looks.empty());
  ASSERT_EQ(trace.steps.size(), 1);
  EXPECT_FALSE(trace.steps.front().drew.empty());
}

}  // namespace
}  // namespace ckptcheck
