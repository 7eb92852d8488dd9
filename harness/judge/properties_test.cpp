#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "harness/judge/records_test.h"

namespace ckptcheck {
namespace {

using enum Component;

constexpr unsigned kSeeds = 300;

// Words that a judge might be tempted to go by.
const Words& names() {
  static const Words kNames{"elapsed_steps", "time",    "timestamp", "resume", "argv",  "start_epoch",
                            "port",          "pid",     "best",      "rng",    "epoch", "step_size",
                            "milestones",    "seconds", "uuid",      "counter"};
  return kNames;
}

// One way in which the runs differ in the key that it is given. Each sets that key in every run.
using Change = void (*)(Records&, const std::string&);

void in_traces(Records& records, Component component, const std::string& key, bool at_the_end) {
  for (Record* run : records.all()) {
    if (!run->trace) return;
    const Value value = run == &records.second ? 1 : 2;
    if (at_the_end) run->trace->end->state[component][key] = value;
    for (Step& step : run->trace->steps) {
      const bool is_after_the_cut = run == &records.second;
      if (!at_the_end) step.inputs[component][key] = is_after_the_cut ? value : Value(2);
    }
  }
}

void in_a_file(Records& records, const std::string& name, Origin origin) {
  for (Record* run : records.all()) {
    run->files[name] = file_of(name, {{name + "/k", Value(run == &records.second ? 1 : 2)}});
    run->files[name].origin = origin;
  }
}

const std::vector<Change>& changes() {
  static const std::vector<Change> kChanges{
      [](Records& r, const std::string& key) { r.saved(key, 7, 5, 12); },
      [](Records& r, const std::string& key) { r.saved(key, 0.5, 0.7, 0.5); },
      [](Records& r, const std::string& key) { r.saved(key, 3, 3, 3); },
      [](Records& r, const std::string& key) { r.saved(key, {}, "/b/out/last", {}); },
      [](Records& r, const std::string& key) { r.saved(key, false, true, false); },
      [](Records& r, const std::string& key) { r.saved("args/" + key, 0, 7, 0); },
      [](Records& r, const std::string& key) { r.saved(key, 1, 2, 3, {kRng}); },
      [](Records& r, const std::string& key) { r.saved(key, 1, 2, 3), Records::set(r.again, key, Value(4)); },
      [](Records& r, const std::string& key) {
        r.saved(key, "a", "b", "a"), Records::set(r.later, key, Value("b"));
      },
      [](Records& r, const std::string& key) {
        r.saved(key, 1, 2, 3, {kRng}), Records::set(r.again, key, Value(4));
      },
      [](Records& r, const std::string& key) { Records::set(r.second, key, floats({1})); },
      [](Records& r, const std::string& key) { in_a_file(r, key, Origin::kApart); },
      [](Records& r, const std::string& key) { in_a_file(r, key, Origin::kWithSave); },
      [](Records& r, const std::string& key) { in_a_file(r, key, Origin::kUnknown); },
      [](Records& r, const std::string& key) { in_traces(r, kEma, key, true); },
      [](Records& r, const std::string& key) { in_traces(r, kRng, key, false); },
      [](Records& r, const std::string& key) { in_traces(r, kOther, key, false); },
      [](Records& r, const std::string& key) { in_traces(r, kSchedule, "Decay/" + key, false); },
      [](Records& r, const std::string& /*key*/) { r.second.metrics.back().loss += 1; },
      [](Records& r, const std::string& /*key*/) { Records::set(r.second, "w", floats({0, 0})); },
  };
  return kChanges;
}

// The status after each of some changes, which the seed chooses, to the keys that it is given.
std::vector<Status> statuses(unsigned seed, const Words& keys) {
  std::mt19937 random(seed);
  Records records;
  if (random() % 2 == 0) records.probe_all();
  if (random() % 4 == 0) records.policy.tolerance.rtol = 1e-3;
  for (Record* run : records.all()) {
    Records::set(*run, "args/out", Value(run->live.string()));
    Records::set(*run, "args/optimizer", Value("adam"));
  }
  std::vector<Status> all;
  for (const std::string& key : keys) {
    changes().at(random() % changes().size())(records, key);
    all.push_back(records.judged().status());
  }
  return all;
}

Words some_names(unsigned seed) {
  Words keys = names();
  std::shuffle(keys.begin(), keys.end(), std::mt19937(seed));
  keys.resize(4);
  return keys;
}

TEST(JudgeProperties, RenamingAKeyNeverChangesAStatus) {
  std::set<Status> seen;
  for (unsigned seed = 1; seed <= kSeeds; ++seed) {
    const std::vector<Status> plain = statuses(seed, {"a", "b", "c", "d"});
    EXPECT_EQ(statuses(seed, some_names(seed)), plain) << "seed " << seed;
    seen.insert(plain.begin(), plain.end());
  }
  EXPECT_EQ(seen, (std::set{Status::kPass, Status::kFail, Status::kInconclusive}));
}

TEST(JudgeProperties, AddingADifferenceNeverTurnsAFailIntoAPass) {
  int failures = 0;
  for (unsigned seed = 1; seed <= kSeeds; ++seed) {
    const std::vector<Status> all = statuses(seed, some_names(seed));
    const auto failure = std::ranges::find(all, Status::kFail);
    EXPECT_EQ(std::find(failure, all.end(), Status::kPass), all.end()) << "seed " << seed;
    failures += failure < all.end() - 1 ? 1 : 0;
  }
  EXPECT_GT(failures, kSeeds / 2);
}

}  // namespace
}  // namespace ckptcheck
