#include "harness/record/trace.h"

#include <algorithm>
#include <limits>

#include "harness/formats/json.h"
#include "harness/record/writer.h"
#include "harness/secrets/sources.h"

namespace ckptcheck {
namespace {

Tree read_observations(const Node& node) {
  const auto* table = node.value().as<Value::Table>();
  if (node.value().is_null()) node.fail("is null; leave out what was not observed");
  try {
    return table != nullptr && table->empty() ? Tree{} : tree_of(node.value());
  } catch (const Error& error) {
    node.fail(error.what());
  }
}

State read_state(const Node& event, std::string_view key) {
  State state;
  if (const auto table = event.find(key)) table->allow(component_names());
  for (const Node& part : event.fields_at(key)) state[*component_named(part.key())] = read_observations(part);
  // The other components hold hashes and numbers.
  for (const Component component : {Component::kData, Component::kOther}) {
    if (state.contains(component)) learn_keys(state.at(component));
  }
  return state;
}

Moment read_moment(const Node& event) {
  const auto step = event.find("step");
  return {step ? std::optional(step->integer(0)) : std::nullopt, read_state(event, "state")};
}

Step read_step(const Node& event) {
  event.allow({"event", "step", "inputs", "loss", "gradients", "state", "drew", "window_was_open"});
  Step step{.inputs = read_state(event, "inputs"), .after = read_moment(event)};
  if (const auto loss = event.find("loss")) step.loss = read_loss(*loss);
  if (const auto gradients = event.find("gradients")) step.gradients = read_observations(*gradients);
  for (const Node& where : event.fields_at("drew")) step.drew[where.key()] = where.texts();
  step.window_was_open = event.flag_at("window_was_open");
  return step;
}

void read_header(const Node& event, Trace& trace) {
  event.at("format").one_of({std::string(kTraceFormat)});
  if (const Node version = event.at("version"); version.integer() != kTraceVersion) {
    version.fail(
        fmt::format("this release reads trace version {}, not {}", kTraceVersion, version.integer()));
  }
  if (const auto backend = event.find("backend")) trace.backend = backend->text();
  if (const auto ranks = event.find("ranks")) trace.ranks = ranks->integer(1);
  if (const auto rank = event.find("rank")) trace.rank = rank->integer(0);
  if (const auto probe = event.find("probe"))
    trace.probe = {probe->at("framework").text(), probe->at("versions").value()};
}

void read_event(const std::string& kind, const Node& event, Trace& trace) {
  if (kind == "attribute") {
    event.allow({"event", "id", "value", "error"});
    const Node answer = event.choose({"value", "error"});
    trace.answers[event.at("id").text()] =
        answer.key() == "value" ? Answer{answer.value(), {}} : Answer{{}, answer.text()};
    return;
  }
  if (kind == "blind") {
    if (!trace.probe) event.fail("only the probe writes this event");
    trace.probe->blind = event.at("reason").text();
    return;
  }
  if (trace.end) event.fail(fmt::format("a \"{}\" event follows the end", kind));
  if (kind == "step") {
    trace.steps.push_back(read_step(event));
  } else if (kind == "state") {
    event.allow({"event", "state"});
    trace.looks.push_back({trace.steps.size(), read_state(event, "state")});
  } else if (kind == "evaluation") {
    event.allow({"event", "passes", "drew"});
    Evaluation& evaluation = trace.evaluations[trace.steps.size()];
    for (const Node& site : event.fields_at("passes")) evaluation.passes[site.key()] += site.integer(0);
    evaluation.drew = event.texts_at("drew");
  } else if (kind == "load") {
    event.allow({"event", "target_keys", "loaded", "missing", "unexpected", "aliases"});
    if (trace.load) event.fail("a second load; report all the keys of a run in one event");
    trace.load = read_load_report(event, event.at("target_keys").texts());
  } else {
    event.allow({"event", "step", "state"});
    if (kind == "start" && (trace.start || !trace.steps.empty()))
      event.fail("the start must come once, before the steps");
    (kind == "start" ? trace.start : trace.end) = read_moment(event);
  }
}

// The first updates only warmed up or allocated, and the state was then put back or loaded.
struct WarmUp {
  std::size_t updates;
  Moment start;
  Words sites;
  std::optional<LoadReport> load;
};

WarmUp read_warm_up(const Node& event, const Trace& trace) {
  event.allow({"event", "state", "sites", "load"});
  WarmUp warm_up{trace.steps.size(), read_moment(event), event.texts_at("sites")};
  if (const auto load = event.find("load"))
    warm_up.load = read_load_report(*load, load->at("target_keys").texts());
  return warm_up;
}

void drop_warm_up(WarmUp warm_up, Trace& trace) {
  trace.steps.erase(trace.steps.begin(), trace.steps.begin() + static_cast<std::ptrdiff_t>(warm_up.updates));
  trace.start = std::move(warm_up.start);
  trace.warm_up_sites = std::move(warm_up.sites);
  if (warm_up.load) trace.load = std::move(warm_up.load);
  for (Look& look : trace.looks) look.updates -= std::min(look.updates, warm_up.updates);
  for (auto& [updates, evaluation] : std::exchange(trace.evaluations, {})) {
    if (updates >= warm_up.updates) trace.evaluations[updates - warm_up.updates] = std::move(evaluation);
  }
}

void add_state(Tree& tree, const std::string& key, const State& state) {
  for (const auto& [component, part] : state) add_tree(tree, join_key(key, name_of(component)), part);
}

void add_moment(Tree& tree, const std::string& key, const Moment& moment) {
  if (moment.step) add_value(tree, key + "/step", *moment.step);
  add_state(tree, key + "/state", moment.state);
}

}  // namespace

bool Step::draws(std::string_view generator, std::string_view where) const {
  return std::any_of(drew.begin(), drew.end(), [&](const auto& place) {
    return (where.empty() || place.first == where) && contains(place.second, generator);
  });
}

const Value* value_in(const State& state, Component component, std::string_view key) {
  const auto part = state.find(component);
  if (part == state.end()) return nullptr;
  const auto leaf = part->second.find(key);
  return leaf != part->second.end() ? std::get_if<Value>(&leaf->second) : nullptr;
}

double read_loss(const Node& node) {
  if (node.value().is_number()) return node.value().number();
  const std::string word = node.value().as<std::string>() != nullptr ? node.text() : "";
  if (word == "nan") return std::numeric_limits<double>::quiet_NaN();
  if (word == "inf" || word == "-inf")
    return (word == "inf" ? 1 : -1) * std::numeric_limits<double>::infinity();
  return node.number();
}

Trace read_trace(const fs::path& path, bool may_be_cut_short) {
  Trace trace;
  bool first = true;
  std::optional<WarmUp> warm_up;
  read_json_lines(path, may_be_cut_short, [&](const Node& event) {
    const std::string kind =
        event.at("event").one_of({"header", "load", "start", "step", "state", "attribute", "end", "blind",
                                  "evaluation", "undone", "redone"});
    if (first != (kind == "header")) {
      event.fail(first ? "a trace must begin with its header"
                       : "a second header; only one process may write each file");
    }
    if (kind == "undone" || kind == "redone") {
      warm_up = kind == "undone" ? std::optional(read_warm_up(event, trace)) : std::nullopt;
    } else {
      first ? read_header(event, trace) : read_event(kind, event, trace);
    }
    first = false;
  });
  if (warm_up) drop_warm_up(std::move(*warm_up), trace);
  return trace;
}

Tree tree_of(const Trace& trace, std::int64_t first_step) {
  Tree tree{{"updates", Value(trace.steps.size())}};
  if (!trace.backend.empty()) add_value(tree, "backend", trace.backend);
  if (trace.load) add_value(tree, "load", fields_of(*trace.load));
  if (trace.start) add_moment(tree, "start", *trace.start);
  if (trace.end) add_moment(tree, "end", *trace.end);
  for (const Step& step : trace.steps) {
    const std::string key = fmt::format("steps/{}", first_step++);
    add_moment(tree, key, step.after);
    add_state(tree, key + "/inputs", step.inputs);
    if (step.loss) add_value(tree, key + "/loss", *step.loss);
    if (step.gradients) add_tree(tree, key + "/gradients", *step.gradients);
  }
  return tree;
}

}  // namespace ckptcheck
