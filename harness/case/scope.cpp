#include "harness/case/scope.h"

#include <utility>

#include "harness/case/run_spec.h"

namespace ckptcheck {
namespace {

View::Kind run_view_kind(const Node& text, const std::string& part, const RunSpec& run) {
  const Words parts{"checkpoint", "source", "outputs", "trace", "attributes", "out"};
  const auto require = [&](bool met, std::string_view what) {
    if (!met) text.fail(fmt::format("the run \"{}\" has no {}; give it {}", run.name, part, what));
  };
  if (part == "checkpoint") return View::Kind::kCheckpoint;
  if (part == "trace") return View::Kind::kTrace;
  if (part == "out") return View::Kind::kWritten;
  if (part == "source") {
    require(run.parent() || run.init_path, "`resume` or `init`");
    return View::Kind::kSource;
  }
  if (part == "outputs") {
    require(run.outputs, "`outputs = true`");
    return View::Kind::kOutputs;
  }
  if (part != "attributes")
    text.fail(fmt::format("a run has no tree \"{}\"; {}", part, suggest(part, parts)));
  require(!run.attribute_requests.empty(), "`attributes`");
  return View::Kind::kAttributes;
}

}  // namespace

RunId Scope::run(const Node& name) {
  const RunId id = run_named(case_, name);
  expectation_.runs.insert(id);
  return id;
}

RunId Scope::control(const Node& name) { return expectation_.control.emplace(run(name)); }

RunId Scope::pinned_resume(RunId saver) { return *expectation_.runs.insert(saver + 1).first; }

StepRef Scope::step(RunId run, const Node& step) {
  return expectation_.steps.emplace_back(run, StepRef(step)).second;
}

void Scope::use_classification(const Node& where) {
  if (!case_.classify) where.fail("the case has no [classify] table");
  expectation_.runs.insert(case_.classify->runs.begin(), case_.classify->runs.end());
}

void Scope::use_sweep(const Node& where) {
  if (std::exchange(case_.sweeps, true)) where.fail("a case can have only one; use a [matrix] for more");
}

View Scope::view(const Node& text) {
  View view{text.text()};
  while (view.text.ends_with('/')) view.text.pop_back();
  const std::string head = view.text.substr(0, view.text.find('/'));
  view.branch = view.text.substr(std::min(view.text.size(), head.size() + 1));
  if (head == "classify") {
    use_classification(text);
    view.kind = View::Kind::kClassification;
  } else if (case_.files.contains(head)) {
    view.file = case_.files.at(head);
  } else if (const std::size_t dot = head.find('.'); dot != std::string::npos) {
    const Value name = head.substr(0, dot);
    view.run = run(Node(name, text.place().file, text.place().line));
    view.kind = run_view_kind(text, head.substr(dot + 1), case_.runs[view.run]);
  } else {
    text.fail(fmt::format(
        "\"{}\" is not a tree; write RUN.checkpoint, RUN.trace and so on, or a name from [files]", head));
  }
  return view;
}

std::pair<View, View> Scope::views(const Node& table, std::string_view other) {
  std::pair both{view(table.at("in")), view(table.at(other))};
  if (both.first.text == both.second.text) table.at(other).fail("compares a tree with itself");
  return both;
}

Expectation read_expectation(const Node& table, Case& owner, const ExpectationKinds& kinds) {
  Expectation expectation{table.place()};
  Scope scope(owner, expectation);
  expectation.check = choose_kind(table, kinds).read(table, scope);
  return expectation;
}

}  // namespace ckptcheck
