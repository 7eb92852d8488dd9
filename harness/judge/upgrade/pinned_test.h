#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "harness/formats/hash.h"
#include "harness/formats/toml.h"
#include "harness/judge/live_state.h"
#include "harness/judge/records_test.h"
#include "harness/judge/upgrade/upgrade.h"

// Literal records of a pin of step 4 with the 4 steps after it, and of today's resume from that pin.
namespace ckptcheck::upgrade_test {

enum class Observer { kProbe, kOwnTrace, kLog };

// A version of the code: it rearranges the model's state, which is keyed by the labels of a trace.
using Code = std::function<void(Tree&)>;

// Each element grows by 0.125 in a step.
inline Tensor tensor_at(std::int64_t step, const Shape& shape, std::vector<float> values) {
  for (float& value : values) value += 0.125F * static_cast<float>(step);
  return Tensor::from_floats(shape, values);
}

inline Tree model_at(std::int64_t step) {
  return {{"weights/fc.weight", tensor_at(step, {2, 3}, {1, 2, 3, 4, 5, 6})},
          {"weights/fc.bias", tensor_at(step, {2}, {7, 8})},
          {"buffers/bn.running_mean", tensor_at(step, {2}, {9, 10})},
          {"optimizer/fc.weight/exp_avg", tensor_at(step, {2, 3}, {11, 12, 13, 14, 15, 16})},
          {"optimizer/fc.weight/step", Value(step)},
          {"ema/fc.weight", tensor_at(step, {2, 3}, {-1, -2, -3, -4, -5, -6})}};
}

inline Code renaming(const std::string& from, const std::string& to) {
  return [from, to](Tree& model) {
    Tree renamed;
    for (const auto& [label, leaf] : model) renamed.emplace(replaced(label, from, to), leaf);
    model = std::move(renamed);
  };
}

inline Code without(const std::string& part) {
  return [part](Tree& model) {
    std::erase_if(model, [&](const auto& entry) { return entry.first.find(part) != std::string::npos; });
  };
}

inline Value shown(const Leaf& leaf, Observer observer = Observer::kProbe) {
  const auto* tensor = std::get_if<Tensor>(&leaf);
  if (tensor == nullptr) return std::get<Value>(leaf);
  return (observer == Observer::kProbe ? "float32" + show_shape(tensor->shape) + " " : "") + hash_of(*tensor);
}

// These two remove the label or the key if they are given nothing.
inline void put(State& state, const std::string& label, const std::optional<Value>& value) {
  const std::size_t slash = label.find('/');
  Tree& tree = state[component_named(label.substr(0, slash)).value()];
  tree.erase(label.substr(slash + 1));
  if (value) tree.emplace(label.substr(slash + 1), *value);
}

inline void store(Record& run, const std::string& key, const std::optional<Leaf>& leaf) {
  RunFile& file = run.files.at("last");
  Contents contents = file.open({});
  contents.tree.erase(key);
  if (leaf) contents.tree.emplace(key, *leaf);
  file.open = [contents](const RunFile::Members&) { return contents; };
}

inline State& start_of(Record& run) { return run.trace.value().start.value().state; }

inline std::string key_in_file(const std::string& label) {
  return replaced(replaced(replaced(label, "weights/", "model/"), "buffers/", "model/"), "optimizer/",
                  "optimizer/state/0/");
}

inline Record run_of(Observer observer, std::int64_t start, std::int64_t stop, const Code& code = {}) {
  const auto model = [&](std::int64_t step) {
    Tree tree = model_at(step);
    if (code) code(tree);
    return tree;
  };
  const auto rate = [](std::int64_t step) { return Value(0.5 / double(step + 1)); };
  const auto moment = [&](std::int64_t step) {
    Moment at{observer == Observer::kOwnTrace ? std::optional(step) : std::nullopt};
    for (const auto& [label, leaf] : model(step)) put(at.state, label, shown(leaf, observer));
    for (const char* label : {"rng/torch", "schedule/Decay/at", "scaler/growth"}) put(at.state, label, step);
    put(at.state, "schedule/rate/Adam/0", rate(step));
    return at;
  };

  Record run{.name = "run", .total = 8, .start = start, .stop = stop, .resumes = start > 0};
  Tree saved{{"step", Value(stop)}};
  for (const auto& [label, leaf] : model(stop)) saved.emplace(key_in_file(label), leaf);
  (run.files["last"] = file_of("last", saved)).is_checkpoint = true;
  run.last_save = "last";

  Trace trace{.backend = "cpu", .start = moment(start), .end = moment(stop)};
  if (observer == Observer::kProbe) trace.probe = Probe{"torch", Value::Table{{"torch", "2.4.1"}}};
  for (std::int64_t step = start + 1; step <= stop; ++step) {
    const double loss = 2 + (1 / (double(step) + 0.3));
    run.metrics.push_back({step, loss});
    Step made{.loss = loss, .after = moment(step), .drew = {{"step", {"torch"}}}};
    put(made.inputs, "rng/torch", step - 1);
    put(made.inputs, "data/samples", step);
    put(made.inputs, "data/batch/0", fmt::format("int64[4] {}", step));
    put(made.inputs, "data/batch/1", fmt::format("float32[4] {}", step));
    put(made.inputs, "schedule/rate/Adam/0", rate(step - 1));
    put(made.inputs, "optimizer/group/0/betas/0", 0.9);
    put(made.inputs, "other/modules in training mode", 3);
    trace.steps.push_back(std::move(made));
  }
  if (observer != Observer::kLog) run.trace = std::move(trace);
  return run;
}

// "diverged data/samples at 6 (inexact pin)": its kind, its keys, its step and its doubt.
inline std::string summary_of(const Ground& ground) {
  using enum Ground::Kind;
  using Doubt = Ground::Doubt;
  static const std::map<Ground::Kind, std::string> kKinds{
      {kWrongUpdates, "updates"}, {kRetrains, "retrains"},    {kNotRestored, "lost"},
      {kDiverged, "diverged"},    {kLossDiverged, "other"},   {kFileDiffers, "saved"},
      {kFileDamaged, "damaged"},  {kUnobserved, "unobserved"}};
  static const std::map<Doubt, std::string> kDoubts{
      {Doubt::kRounding, "rounding"},      {Doubt::kOtherDraws, "other draws"},
      {Doubt::kInexactPin, "inexact pin"}, {Doubt::kOtherModel, "other model"},
      {Doubt::kUndeclared, "undeclared"},  {Doubt::kVanished, "vanished"},
      {Doubt::kLiveOnly, "live only"}};
  std::string text = kKinds.at(ground.kind);
  for (const Divergences* list : {&ground.lost, &ground.causes}) {
    for (const Divergence& each : *list) {
      for (const Difference& one : each.differences) text += " " + label_of(each.component, one.key);
    }
  }
  for (const Difference& each : ground.differences) text += " " + each.key;
  if (ground.kind == kWrongUpdates) text += fmt::format(" {} of {}", ground.made, ground.due);
  if (ground.kind == kDiverged || ground.kind == kLossDiverged) text += fmt::format(" at {}", ground.step);
  if (ground.rank.value_or(0) > 0) text += fmt::format(" on rank {}", ground.rank.value_or(0));
  return ground.doubt == Doubt::kNone ? text : fmt::format("{} ({})", text, kDoubts.at(ground.doubt));
}

// Today's code trains as the pinned code did, until a test changes that. Steps are the script's, 5 to 8.
struct Pinned {
  explicit Pinned(Observer seen_by = Observer::kProbe, const Code& new_code = {}, const Code& old_code = {})
      : observer(seen_by),
        saver(run_of(seen_by, 0, 4, old_code)),
        pinned(run_of(seen_by, 4, 8, old_code)),
        today(run_of(seen_by, 4, 8, new_code)) {}

  Pinned& with(const std::function<void(Pinned&)>& change) { return change(*this), *this; }
  Pinned& ignoring(const std::string& glob) { return policy.ignore.push_back(glob), *this; }
  Pinned& unstable(const std::string& label) { return upgrade.baseline.unstable.insert(label), *this; }
  Pinned& elsewhere() { return upgrade.processor = "another", *this; }
  Pinned& rules(const std::string& text) {
    const Value document = parse_toml(text, "rules.toml");
    upgrade.rules = read_rules(Node(document, "rules.toml"));
    return *this;
  }

  Pinned& starts(const std::string& label, const std::optional<Value>& value) {
    return put(start_of(today), label, value), *this;
  }
  Pinned& pin_starts(const std::string& label, const std::optional<Value>& value) {
    return put(start_of(pinned), label, value), *this;
  }
  Value initial(const std::string& label) {
    const std::size_t slash = label.find('/');
    const Tree& tree = start_of(saver).at(component_named(label.substr(0, slash)).value());
    return std::get<Value>(tree.at(label.substr(slash + 1)));
  }

  Pinned& given(std::int64_t step, const std::string& label, const std::optional<Value>& value) {
    return put(today.trace.value().steps.at(step - 5).inputs, label, value), *this;
  }
  Pinned& pin_given(std::int64_t step, const std::string& label, const std::optional<Value>& value) {
    return put(pinned.trace.value().steps.at(step - 5).inputs, label, value), *this;
  }
  Pinned& loss_off(std::int64_t step, double relative_gap = 0.01) {
    const double loss = today.metrics.at(step - 5).loss *= 1 + relative_gap;
    if (today.trace) today.trace->steps.at(step - 5).loss = loss;
    return *this;
  }

  // Today's last save, the pinned resume's, and the pinned checkpoint.
  Pinned& saves(const std::string& key, const std::optional<Leaf>& now, const std::optional<Leaf>& then,
                const std::optional<Leaf>& at_cut = {}) {
    store(today, key, now);
    store(pinned, key, then);
    store(saver, key, at_cut);
    return *this;
  }
  // Today's run ends with this tensor, and saves it.
  Pinned& ends(const std::string& label, const Tensor& tensor) {
    if (today.trace) put(today.trace->end.value().state, label, shown(tensor, observer));
    return store(today, key_in_file(label), tensor), *this;
  }

  // The status and each ground.
  std::string verdict() {
    Trial trial{Question::kUpgrades, {&saver, &today}, {&saver, &pinned}};
    policy.upgrade = &upgrade;
    asked.clear();
    auto answer = judge(trial, policy);
    for (; std::holds_alternative<Request>(answer); answer = judge(trial, policy)) {
      const Request request = asked.emplace_back(std::get<Request>(answer));
      trial.granted[request] = further.contains(request) ? &further.at(request) : nullptr;
    }
    judgement = std::get<Judgement>(std::move(answer));
    std::string text(name_of(judgement.status()));
    for (const Ground& ground : judgement.grounds) text += " " + summary_of(ground);
    return text;
  }

  // The same, with the disposition of one key.
  std::string verdict(const std::string& key) {
    const std::string text = verdict();
    const auto& all = judgement.rulings.all();
    return fmt::format("{}; {}", text, all.contains(key) ? name_of(all.at(key).disposition) : "no ruling");
  }

  // The same, with what a PASS says it did not compare.
  std::string reach() {
    const std::string text = verdict();
    const Words unobserved(judgement.unobserved.begin(), judgement.unobserved.end());
    return unobserved.empty() ? text : fmt::format("{} without {}", text, join(unobserved));
  }

  Observer observer;
  Record saver, pinned, today;
  std::map<Request, Record> further;  // any other run cannot be made
  Upgrade upgrade;
  Policy policy;
  std::vector<Request> asked;
  Judgement judgement;
};

}  // namespace ckptcheck::upgrade_test
