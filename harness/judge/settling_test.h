#pragma once

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "harness/judge/census_differences.h"
#include "harness/judge/investigation.h"
#include "harness/judge/laboratory_test.h"
#include "harness/judge/records_test.h"

namespace ckptcheck {

// A resume whose judgement is given, and whose experiments come out as its fields say.
class Settling : public testing::Test, public Records, public ScriptedLaboratory {
 protected:
  Settling() {
    probe_all();
    trial = {Question::kContinues, {&first, &second}, {&whole}, {{Request::kSecondControl, &again}}};
  }

  Outcome answer(const Experiment& experiment) const override {
    if (made.size() > budget) return std::nullopt;
    ExperimentResult result{
        .reach = std::max<std::int64_t>(experiment.total, 12), .affordable = affordable, .notes = notes};
    const auto has = [&](const std::string& path) { return contains(experiment.paths, path); };
    if (experiment.kind == Experiment::Kind::kSurvey) return result;
    if (experiment.kind != Experiment::Kind::kResume) {
      result.notes["perturbed"] = Value::list_of(experiment.paths);
      result.copies = copies;
      if (std::ranges::any_of(read, has)) result.impact = {Effect::kTraining, 2};
      return result;
    }
    Suspects live = live_differences(second, whole);
    live.insert(live.end(), unlisted.begin(), unlisted.end());
    std::erase_if(live, [&](const Suspect& each) { return has(each.path); });
    if (experiment.paths.empty() ? lists : lists_when_restored) result.live = live;
    result.copies = saved_otherwise;
    if (!std::ranges::all_of(lost_now, has) || (differs_before_the_cut && experiment.total == 0)) {
      result.impact = {Effect::kTraining, 8};
    } else if (result.reach >= 900 && !std::ranges::all_of(lost_later, has)) {
      result.impact = {Effect::kTraining, 900, "", true};
    }
    if (experiment.repeat < unlucky_resumes)
      result.impact = {Effect::kTraining, second.start + unlucky_after, "", true};
    return result;
  }

  void differs(const std::string& path, const Value& resumed = 5, const Value& unbroken = 12,
               const std::optional<Value>& repeated = {}) {
    own.looks.front().values[path] = resumed;
    usual.looks.front().values[path] = unbroken;
    other.looks.front().values[path] = repeated.value_or(unbroken);
  }

  void measure_noise() {
    given.is_noisy = policy.measures_noise = true;
    given.noise = Noise{.losses = Noise::Level{.noise = 1e-4}};
  }

  void save_differently(const Words& keys, const std::string& file = "") {
    Ground& ground = given.grounds.emplace_back(Ground{.kind = Ground::Kind::kFileDiffers, .file = file});
    for (const std::string& key : keys) ground.differences.push_back({Difference::Kind::kValues, key});
    given.copies = {keys.begin(), keys.end()};
  }

  // The status, and the disposition of one key.
  std::string verdict(const std::string& key = "") {
    second.censuses = own.looks.empty() ? Censuses{} : Censuses{std::make_shared<const Census>(own)};
    whole.censuses = {std::make_shared<const Census>(usual)};
    again.censuses = {std::make_shared<const Census>(other)};
    made.clear();
    judgement = given;
    investigate(trial, policy, laboratory, judgement);
    const auto ruling = judgement.rulings.all().find(key);
    if (ruling == judgement.rulings.all().end()) return std::string(name_of(judgement.status()));
    return fmt::format("{} {}", name_of(judgement.status()), name_of(ruling->second.disposition));
  }

  Census own{.looks = {{"update 12", {}}}}, usual = own, other = own;
  Judgement given, judgement;
  Suspects unlisted;  // what only an experiment sees
  Words lost_now, lost_later, read, copies, saved_otherwise;
  Value notes = Value::Table{};
  std::int64_t affordable = 20'000;
  std::size_t budget = 1000;
  std::int64_t unlucky_after = 1;
  int unlucky_resumes = 0;  // the first so many of each kind choose other kernels
  bool lists = true, lists_when_restored = true, differs_before_the_cut = false;
};

}  // namespace ckptcheck
