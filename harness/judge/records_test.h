#pragma once

#include <algorithm>

#include "harness/judge/judge.h"

// Literal records of a run of 12 steps that is cut after 7, for the judge's tests and its benchmark.
namespace ckptcheck {

inline Tensor floats(std::initializer_list<float> values) {
  return Tensor::from_floats({std::ssize(values)}, {values.begin(), values.size()});
}

// Keys are labelled `other`, unless `labels` has them.
inline RunFile file_of(const std::string& path, const Tree& tree,
                       const std::map<std::string, Label>& labels = {}) {
  Contents contents{tree, {labels.begin(), labels.end()}};
  contents.holds_tensors = std::ranges::any_of(
      tree, [](const auto& entry) { return std::holds_alternative<Tensor>(entry.second); });
  return {.path = path, .written = {""}, .open = [contents](const RunFile::Members&) { return contents; }};
}

inline void save(Record& run, Tree tree, const std::map<std::string, Label>& labels = {}) {
  tree.emplace("w", floats({1, static_cast<float>(run.stop)}));
  (run.files["last"] = file_of("last", tree, labels)).is_checkpoint = true;
  run.last_save = "last";
}

inline Record logged_run(std::string name, std::int64_t start, std::int64_t stop, const fs::path& out) {
  Record run{
      .name = std::move(name),
      .total = stop,
      .start = start,
      .stop = stop,
      .resumes = start > 0,
      .loads = start > 0,
      .command = {"python", "train.py", "--out", out, "--optimizer", "adam", "--stop", std::to_string(stop)},
      .live = out,
      .hash_seed = start > 0 ? 2 : 1};
  if (run.resumes)
    run.command.insert(run.command.end(), {"--resume", run.resumed_from.emplace(out / "last")});
  for (std::int64_t step = start + 1; step <= stop; ++step) run.metrics.push_back({step, 1.0 / double(step)});
  save(run, {});
  return run;
}

inline State state_at(std::int64_t step) {
  using enum Component;
  return {
      {kWeights, {{"w", Value(step)}}}, {kOptimizer, {{"m", Value(step)}}}, {kRng, {{"torch", Value(step)}}}};
}

// As the probe would see it, with dropout and a scheduler.
inline void probe(Record& run) {
  using enum Component;
  const auto schedule = [](std::int64_t step) {
    return Tree{{"rate/Adam/0", Value(1.0 / double(step))},
                {"Decay/at", Value(step)},
                {"Decay/sets the rate of", Value("Adam")}};
  };
  Trace& trace = run.trace.emplace(Trace{.probe = Probe{}, .start = Moment{{}, state_at(run.start)}});
  for (std::int64_t step = run.start + 1; step <= run.stop; ++step) {
    trace.steps.push_back({.inputs = {{kRng, state_at(step - 1).at(kRng)},
                                      {kData, {{"batch/0", Value(step)}, {"samples", Value(step)}}},
                                      {kSchedule, schedule(step)}},
                           .loss = 1.0 / double(step),
                           .gradients = Tree{{"w", Value(step)}},
                           .after = {{}, state_at(step)},
                           .drew = {{"step", {"torch"}}}});
  }
  trace.end = Moment{{}, state_at(run.stop)};
  trace.end->state[kSchedule] = schedule(run.stop + 1);
}

// An exact resume, until a test changes it.
struct Records {
  explicit Records(std::int64_t cut = 7, std::int64_t total = 12)
      : whole(logged_run("whole", 0, total, "/a/out")),
        first(logged_run("first", 0, cut, "/b/out")),
        second(logged_run("second", cut, total, "/b/out")),
        again(logged_run("whole", 0, total, "/c/out")),
        third(logged_run("whole", 0, total, "/d/out")),
        later(logged_run("whole", 0, total, "/e/out")) {
    again.hash_seed = 2;
    second.ended = 1;
    later.began = 2;
  }

  std::vector<Record*> all() { return {&whole, &first, &second, &again, &third, &later}; }
  std::vector<Record*> controls() { return {&whole, &again, &third, &later}; }

  void probe_all() {
    std::ranges::for_each(all(), [](Record* run) { probe(*run); });
  }

  // Each checkpoint gets one more key.
  void saved(const std::string& key, const Value& at_cut, const Value& resumed, const Value& unbroken,
             const Label& label = {}) {
    for (Record* run : all())
      set(*run, key, run == &first ? at_cut : run == &second ? resumed : unbroken, label);
  }

  static void set(Record& run, const std::string& key, Leaf leaf, const Label& label = {}) {
    RunFile& file = run.files.at("last");
    Contents contents = file.open({});
    contents.tree.insert_or_assign(key, std::move(leaf));
    contents.labels[key] = label;
    file.open = [contents](const RunFile::Members&) { return contents; };
  }

  // Grants whatever the judge asks for.
  Judgement judged() {
    trial = {Question::kContinues, {&first, &second}, {&whole}};
    asked.clear();
    while (true) {
      auto answer = judge(trial, policy);
      if (auto* judgement = std::get_if<Judgement>(&answer)) return std::move(*judgement);
      const Request request = asked.emplace_back(std::get<Request>(answer));
      trial.granted[request] = request == Request::kSecondControl   ? &again
                               : request == Request::kThirdControl  ? &third
                               : request == Request::kResumeFromEnd ? (from_end ? &*from_end : nullptr)
                                                                    : &later;
    }
  }

  Record whole, first, second, again, third, later;
  std::optional<Record> from_end;
  Policy policy;
  Trial trial;
  std::vector<Request> asked;
};

}  // namespace ckptcheck
