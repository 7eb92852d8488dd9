#include "harness/case/run_spec.h"

#include <algorithm>
#include <cctype>

#include "harness/launch/trainer_file.h"
#include "harness/pin/pin.h"

namespace ckptcheck {
namespace {

const Words& run_keys() {
  static const Words kKeys{"options",    "total",         "stop",        "resume",   "init",
                           "load_only",  "batch",         "outputs",     "edit",     "attributes",
                           "timeout",    "damage",        "block_save",  "device",   "ranks",
                           "preempt",    "falls_back_to", "resume_step", "signal",   "killed_before_save",
                           "loses_rank", "rolls_back_to", "moved",       "longer_by"};
  return kKeys;
}

Words run_names(const Case& owner) {
  Words names;
  for (const RunSpec& run : owner.runs) names.push_back(run.name);
  return names;
}

Words file_names(const Case& owner) {
  Words names;
  for (const auto& [name, path] : owner.files) names.push_back(name);
  return names;
}

fs::path file_named(const Case& owner, const Node& name) {
  if (!owner.files.contains(name.text())) {
    name.fail(fmt::format("[files] has no \"{}\"; {}", name.text(), suggest(name.text(), file_names(owner))));
  }
  return owner.files.at(name.text());
}

// `options` is merged option by option; any other key of the run replaces the shared one.
Value overlay(const Value* shared, const Value& own) {
  if (shared == nullptr || own.as<Value::Table>() == nullptr) return own;
  Value merged = *shared;
  merged.line = own.line;
  Value::Table& fields = *merged.as<Value::Table>();
  std::map<std::string_view, std::size_t> places;
  for (const Field& field : *shared->as<Value::Table>()) places.emplace(field.key, places.size());
  for (const Field& field : *own.as<Value::Table>()) {
    const auto place = places.find(field.key);
    Value& under =
        place != places.end() ? fields[place->second].value : fields.emplace_back(Field{field.key}).value;
    const bool merges = field.key == "options" && under.as<Value::Table>() != nullptr;
    under = merges ? overlay(&under, field.value) : field.value;
  }
  return merged;
}

OptionUse read_option(const Node& option, const Case& owner) {
  const Value& value = option.value();
  if (value.as<Value::List>() != nullptr)
    option.fail("expected true, false, a number, text or { file = NAME }, found a list");
  if (value.as<Value::Table>() == nullptr) return {option.key(), value, option.place()};
  option.allow({"file"});
  return {option.key(), file_named(owner, option.at("file")).string(), option.place()};
}

Tensor read_token_rows(const Node& node) {
  const std::vector<Node> items = node.items();
  const bool nested = !items.empty() && items.front().value().as<Value::List>() != nullptr;
  const std::vector<Node> rows = nested ? items : std::vector{node};
  const std::size_t length = rows.front().items().size();
  std::vector<std::int64_t> tokens;
  for (const Node& row : rows) {
    if (row.items().size() != length || length == 0) row.fail("the rows must have one length, of at least 1");
    for (const Node& token : row.items()) tokens.push_back(token.integer());
  }
  return Tensor::from_integers({std::ssize(rows), static_cast<std::int64_t>(length)}, tokens);
}

void read_batch(const Node& batch, const Case& owner, RunSpec& run) {
  if (batch.value().as<Value::Table>() == nullptr) {
    run.options.push_back({"batch", file_named(owner, batch).string(), batch.place()});
    return;
  }
  batch.allow({"inputs", "targets"});
  const Tensor inputs = read_token_rows(batch.at("inputs"));
  const Tensor targets = read_token_rows(batch.at("targets"));
  if (inputs.shape != targets.shape) batch.fail("inputs and targets must have one shape");
  run.inline_batch = Tree{{"inputs", inputs}, {"targets", targets}};
}

Value read_request(const Node& request) {
  struct Kind {
    Words keys;
  };
  const std::vector<Kind> kinds{{{"get", "as", "on", "task", "when"}},
                                {{"set", "value", "as", "on", "task", "when"}},
                                {{"call", "args", "as", "on", "task", "when"}}};
  const std::string action = choose_kind(request, kinds).keys.front();
  const std::string name = request.at(action).text();
  const auto word = [&](std::string_view key, const Words& choices) {
    const auto node = request.find(key);
    return node ? node->one_of(choices) : choices.front();
  };
  const auto id = request.find("as");
  const auto task = request.find("task");
  Value value = Value::Table{{"id", id                ? id->text()
                                    : action == "set" ? "set_" + name
                                                      : name},
                             {"action", action},
                             {"name", name},
                             {"on", word("on", {"wrapper", "model"})},
                             {"task", task ? task->integer(0) : 0},
                             {"when", word("when", {"start", "end"})}};
  if (action == "set") value["value"] = request.at("value").value();
  if (action == "call") {
    Value::List arguments;
    for (const Node& argument : request.items_at("args")) arguments.push_back(argument.value());
    value["args"] = arguments;
  }
  return value;
}

// A run can only name those above it, which also rules out a cycle.
RunId earlier_run(const Case& owner, const Node& name, const Words& all_runs) {
  if (contains(all_runs, name.text()) && !contains(run_names(owner), name.text())) {
    name.fail(fmt::format("the run \"{}\" must be written above the run that starts from it", name.text()));
  }
  return run_named(owner, name);
}

// It takes the name of its file. A pin brings the resume that it records too, as the next run.
RunId stored_run(Case& owner, const Node& name, const std::optional<Node>& step) {
  StoredRun stored{owner.files.at(name.text())};
  if (step) stored.step = step->integer(0, kMostRunSteps);
  if (step && is_pin(stored.path)) step->fail("a pin knows its own step");
  if (contains(run_names(owner), name.text())) {
    const RunId known = run_named(owner, name);
    if (owner.runs[known].stored.value().step != stored.step)
      name.fail("an earlier run resumes this checkpoint with another `resume_step`");
    return known;
  }
  const RunId id = owner.runs.size();
  if (is_pin(stored.path)) stored.pin = std::make_shared<Pin>(read_pin(stored.path));
  owner.runs.push_back({.name = name.text(), .place = name.place(), .stored = stored});
  if (stored.pin)
    owner.runs.push_back(
        {.name = name.text() + ".continued", .place = name.place(), .stored = stored, .resume = id});
  return id;
}

void read_source(const Node& table, Case& owner, const Words& all_runs, RunSpec& run) {
  const auto resume = table.find("resume");
  const auto step = table.find("resume_step");
  if (resume && owner.files.contains(resume->text())) {
    run.resume = stored_run(owner, *resume, step);
  } else if (step) {
    step->fail("is only for a run that resumes a checkpoint from [files]");
  } else if (resume) {
    run.resume = earlier_run(owner, *resume, all_runs);
  }
  if (const auto init = table.find("init")) {
    if (run.resume) init->fail("a run cannot both resume and start afresh from a model");
    if (owner.files.contains(init->text())) {
      run.init_path = owner.files.at(init->text());
    } else {
      run.init_run = earlier_run(owner, *init, all_runs);
    }
  }
  // Edits come first, since they need a file that still parses.
  for (const Node& edit : table.items_at("edit")) run.alterations.push_back(read_edit(edit));
  for (const Node& damage : table.items_at("damage")) run.alterations.push_back(read_damage(damage));
  if (!run.alterations.empty() && !run.parent() && !run.init_path) {
    throw PlacedError(run.alterations.front().place,
                      "there is no checkpoint to change; add `resume` or `init`");
  }
}

void read_signal(const Node& table, RunSpec& run) {
  const auto signal = table.find("signal");
  const auto lost_rank = table.find("loses_rank");
  const bool is_killed = table.flag_at("killed_before_save") || lost_rank;
  if (!signal && !is_killed) return;
  const Node key = signal ? *signal : table.choose({"killed_before_save", "loses_rank"});
  if (run.stop || (signal && is_killed) || table.flag_at("load_only"))
    key.fail("the run has another way to stop already");
  run.signal = {.phase = "update", .kills = true};
  if (lost_rank)
    run.signal = {.phase = "save", .kills = true, .lost_rank = lost_rank->one_of({"first", "last"})};
  if (signal) {
    signal->allow({"phase", "step", "to", "twice"});
    const auto to = signal->find("to");
    run.signal = {signal->at("phase").one_of({"step", "data", "forward", "backward", "accumulation", "update",
                                              "evaluation", "save", "load"}),
                  !to || to->one_of({"group", "main"}) == "group", signal->flag_at("twice")};
  }
  if (!is_killed && run.signal->phase != "load") return void(run.stop.emplace(signal->at("step")));
  if (!run.resume) key.fail("is for a run that resumes; add `resume`");
  if (signal && signal->find("step")) signal->at("step").fail("a load comes before every step");
}

// The keys that say in which situation a run resumes.
void read_restart(const Node& table, const Case& owner, RunSpec& run) {
  for (const char* key : {"falls_back_to", "rolls_back_to", "moved", "longer_by"}) {
    const auto node = table.find(key);
    if (node && !run.resume) node->fail("there is no checkpoint to resume from; add `resume`");
  }
  run.is_moved = table.flag_at("moved");
  if (const auto steps = table.find("longer_by")) run.longer_by = steps->integer(1, kMostRunSteps);
  if (run.longer_by > 0 && run.total) table.at("longer_by").fail("the run has a `total` already");
  if (table.find("falls_back_to") || table.find("rolls_back_to")) {
    const Node step = table.choose({"falls_back_to", "rolls_back_to"});
    if (owner.runs[run.resume.value()].stored) step.fail("a stored checkpoint has no older one beside it");
    run.falls_back_to.emplace(step);
    run.rolls_back = step.key() == "rolls_back_to";
  }
  for (const RunSpec& other : owner.runs) {
    if (run.resume && other.resume == run.resume && (run.falls_back_to || other.falls_back_to))
      table.at("resume").fail("a run from which another falls back can be resumed only by that one");
  }
}

RunSpec read_run(const Node& table, Case& owner, const Words& all_runs) {
  require_plain_name(table);
  if (owner.files.contains(table.key())) table.fail("a file has this name already");
  table.allow(run_keys());
  RunSpec run{.name = table.key(), .place = table.place()};
  for (const Node& option : table.fields_at("options")) run.options.push_back(read_option(option, owner));
  if (const auto total = table.find("total")) run.total = total->integer(1, kMostRunSteps);
  if (const auto stop = table.find("stop")) run.stop.emplace(*stop);
  if (const auto step = table.find("preempt")) {
    if (run.stop || table.flag_at("load_only")) step->fail("a run that is preempted does not stop by itself");
    run.stop.emplace(*step);
    run.preempted = true;
  }
  if (const auto step = table.find("block_save")) run.block_save.emplace(*step);
  if (const auto timeout = table.find("timeout")) run.timeout = read_timeout(*timeout);
  if (const auto device = table.find("device")) run.device = device->text();
  if (const auto ranks = table.find("ranks"))
    run.ranks = ranks->value() == "other" ? 0 : ranks->integer(1, kMostRanks);
  if (const auto batch = table.find("batch")) read_batch(*batch, owner, run);
  read_source(table, owner, all_runs, run);
  read_restart(table, owner, run);
  read_signal(table, run);
  run.outputs = table.flag_at("outputs");
  run.load_only = table.flag_at("load_only");
  if (run.load_only && run.stop)
    table.at("stop").fail("a run that only loads makes no step, so it has no stop");
  std::set<std::string> ids;
  for (const Node& request : table.items_at("attributes")) {
    const std::string id =
        *run.attribute_requests.emplace_back(read_request(request)).find("id")->as<std::string>();
    if (!ids.insert(id).second)
      request.fail(fmt::format("two answers would be called \"{}\"; name one with `as`", id));
  }
  return run;
}

}  // namespace

void require_plain_name(const Node& field) {
  const std::string& name = field.key();
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '-' || letter >= 0x80;
  };
  if (name.empty() || name.size() > 100 || !std::all_of(name.begin(), name.end(), is_plain)) {
    field.fail("a name has up to 100 letters, digits, `_` and `-`");
  }
  if (name == "classify") field.fail("this name is taken by the classification's view");
}

RunId run_named(const Case& owner, const Node& name) {
  const Words names = run_names(owner);
  const auto found = std::find(names.begin(), names.end(), name.text());
  if (found == names.end())
    name.fail(fmt::format("unknown run \"{}\"; {}", name.text(), suggest(name.text(), names)));
  return found - names.begin();
}

void read_runs(const Node& root, Case& into) {
  constexpr std::size_t kMostRuns = 1000;
  if (const auto shared = root.find("every_run")) shared->allow(run_keys());
  Words names;
  Value merged = Value::Table{{"runs", Value::Table{}}};
  for (const Node& run : root.fields_at("runs")) {
    if (names.size() == kMostRuns) run.fail(fmt::format("a case may have {} runs", kMostRuns));
    names.push_back(run.key());
    merged["runs"][run.key()] = overlay(root.value().find("every_run"), run.value());
  }
  for (const Node& run : Node(merged, root.place().file).fields_at("runs"))
    into.runs.push_back(read_run(run, into, names));
}

}  // namespace ckptcheck
