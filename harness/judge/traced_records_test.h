#pragma once

#include <gmock/gmock.h>

#include <cstdint>
#include <set>
#include <string>
#include <utility>
#include <variant>

#include "harness/judge/live_state.h"
#include "harness/judge/records_test.h"

namespace ckptcheck {

// An exact resume under the probe, and ways to change its traces.
class TracedRecords : public testing::Test, public Records {
 protected:
  TracedRecords() { probe_all(); }

  void start_over(std::int64_t cut = 7) {
    static_cast<Records&>(*this) = Records(cut);
    probe_all();
  }

  static Step& at(Record& run, std::int64_t step) { return run.trace->steps.at(step - run.start - 1); }

  static Record probed_run(std::string name, std::int64_t start, std::int64_t stop) {
    Record run = logged_run(std::move(name), start, stop, "/b/out");
    probe(run);
    return run;
  }

  template <typename Change>
  void in_every_step(const Change& change) {
    for (Record* run : all()) {
      for (Step& step : run->trace->steps) change(step);
    }
  }

  template <typename Change>
  void in_further_controls(const Change& change) {
    for (Record* run : {&again, &third, &later}) change(*run);
  }

  void let_the_trainer_write_its_traces() {
    for (Record* run : all()) {
      run->trace->probe.reset();
      run->trace->end->state.erase(Component::kSchedule);
    }
  }

  static void train_otherwise(Record& run, std::int64_t from) {
    for (std::int64_t step = from; step <= run.stop; ++step) {
      at(run, step).gradients.value()["w"] = Value(-step);
      at(run, step).after.state[Component::kWeights]["w"] = Value(-step);
    }
    run.trace->end->state[Component::kWeights]["w"] = Value(-run.stop);
  }

  static void lose_weights(Record& run) {
    run.trace->start->state[Component::kWeights]["w"] = Value(0);
    train_otherwise(run, run.start + 1);
  }

  // The status, and each key that a FAIL blames.
  static std::string summary_of(const Judgement& judgement) {
    std::set<std::string> keys;
    for (const Ground& ground : judgement.grounds) {
      if (ground.status() != Status::kFail) continue;
      for (const Divergences* list : {&ground.lost, &ground.causes}) {
        for (const Divergence& each : *list) {
          for (const Difference& difference : each.differences)
            keys.insert(label_of(each.component, difference.key));
        }
      }
    }
    std::string summary(name_of(judgement.status()));
    for (const std::string& key : keys) summary += " " + key;
    return summary;
  }

  std::string verdict() { return summary_of(judged()); }

  // For a trial of another shape, whose control repeats itself.
  Judgement judged_as(Question question, const Lineage& runs, const Lineage& control) {
    trial = {question, runs, control, {{Request::kSecondControl, &again}}};
    return std::get<Judgement>(judge(trial, policy));
  }
};

}  // namespace ckptcheck
