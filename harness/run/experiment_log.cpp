#include "harness/run/experiment_log.h"

#include <algorithm>

#include "harness/formats/hash.h"
#include "harness/formats/json.h"
#include "harness/run/stored_run.h"

namespace ckptcheck {
namespace {

constexpr std::string_view kLogFile = "experiments.jsonl";

// In the order of Effect.
const Words& effects() {
  static const Words kEffects{"none", "training", "stopping", "evaluation", "files", "crash", "unclear"};
  return kEffects;
}

Value to_value(const Suspect& suspect) {
  return Value::Table{{"path", suspect.path},         {"actual", suspect.actual},
                      {"expected", suspect.expected}, {"component", name_of(suspect.component)},
                      {"whole", suspect.whole},       {"labels", Value::list_of(suspect.labels)},
                      {"moves", suspect.moves},       {"rank", suspect.rank}};
}

// JSON has no infinity.
Value live_value(const Node& node) {
  const bool is_not_finite =
      node.value().as<std::string>() != nullptr && contains({"nan", "inf", "-inf"}, node.text());
  return is_not_finite ? Value(read_loss(node)) : node.value();
}

Suspect read_suspect(const Node& node) {
  return {node.at("path").text(),
          live_value(node.at("actual")),
          live_value(node.at("expected")),
          component_named(node.at("component").one_of(component_names())).value_or(Component::kOther),
          node.at("whole").text(),
          node.texts_at("labels"),
          node.flag_at("moves"),
          static_cast<std::size_t>(node.at("rank").integer(0))};
}

Value to_value(const ExperimentResult& result) {
  Value value = Value::Table{{"effect", effects().at(static_cast<std::size_t>(result.impact.effect))},
                             {"step", result.impact.step},
                             {"detail", result.impact.detail},
                             {"begins_in_arithmetic", result.impact.begins_in_arithmetic},
                             {"copies", Value::list_of(result.copies)},
                             {"reach", result.reach},
                             {"is_over", result.is_over},
                             {"affordable", result.affordable},
                             {"notes", result.notes}};
  Value::List live;
  for (const Suspect& each : result.live.value_or(Suspects{})) live.push_back(to_value(each));
  if (result.live) value["live"] = std::move(live);
  return value;
}

ExperimentResult read_result(const Node& node) {
  const auto effect = std::ranges::find(effects(), node.at("effect").one_of(effects())) - effects().begin();
  ExperimentResult result{.impact = {static_cast<Effect>(effect), node.at("step").integer(),
                                     node.at("detail").text(), node.flag_at("begins_in_arithmetic")},
                          .copies = node.texts_at("copies"),
                          .reach = node.at("reach").integer(0),
                          .is_over = node.flag_at("is_over"),
                          .affordable = node.at("affordable").integer(0),
                          .notes = node.at("notes").value()};
  if (node.find("live")) result.live.emplace();
  for (const Node& each : node.items_at("live")) result.live->push_back(read_suspect(each));
  return result;
}

}  // namespace

std::string key_of(const Experiment& experiment) {
  std::string text = fmt::format("{} {} {} {}", static_cast<int>(experiment.kind), experiment.total,
                                 experiment.skipped, join(experiment.paths, "\n"));
  for (const auto& [path, amount] : experiment.advance) text += fmt::format("\n{}+{}", path, amount);
  if (experiment.repeat > 0) text += fmt::format("\nrepeat {}", experiment.repeat);
  for (const auto& [path, amount] : experiment.head_start.counts)
    text += fmt::format("\n{}={}", path, amount);
  Hasher hasher;
  hasher.add(std::as_bytes(std::span(text)));
  return hasher.hex();
}

std::optional<ExperimentResult> ExperimentMemory::result(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  return results_.contains(key) ? std::optional(results_.at(key)) : std::nullopt;
}

void ExperimentMemory::remember(const std::string& key, const ExperimentResult& result) {
  const std::scoped_lock lock(mutex_);
  results_.emplace(key, result);
}

void ExperimentMemory::recall(const std::string& scope, Laboratory& laboratory) {
  const std::scoped_lock lock(mutex_);
  laboratory.inert = known_[scope].inert;
  laboratory.causes = known_[scope].causes;
}

void ExperimentMemory::remember(const std::string& scope, const std::map<std::string, std::string>& inert,
                                const Words& cause) {
  const std::scoped_lock lock(mutex_);
  Laboratory& known = known_[scope];
  known.inert.insert(inert.begin(), inert.end());
  if (!cause.empty() && std::ranges::find(known.causes, cause) == known.causes.end())
    known.causes.push_back(cause);
}

void write_experiments(const fs::path& case_folder, const std::string& name, const ExperimentLog& log) {
  if (log.results.empty() && log.known.inert.empty()) return;
  Value line = Value::Table{{"version", kKeptVersion}, {"name", name}};
  Value::List inert;
  for (const auto& [path, evidence] : log.known.inert)
    inert.emplace_back(Value::Table{{"path", path}, {"evidence", evidence}});
  line["inert"] = std::move(inert);
  Value::List causes;
  for (const Words& each : log.known.causes) causes.push_back(Value::list_of(each));
  line["causes"] = std::move(causes);
  for (const auto& [key, result] : log.results) line["results"][key] = to_value(result);
  const fs::path file = case_folder / kLogFile;
  write_file(file, (fs::exists(file) ? read_file(file) : "") + to_json(line) + "\n");
}

ExperimentLog read_experiments(const fs::path& case_folder, const std::string& name) {
  ExperimentLog log;
  if (!fs::exists(case_folder / kLogFile)) return log;
  read_json_lines(case_folder / kLogFile, false, [&](const Node& line) {
    check_kept_version(line);
    if (line.at("name").text() != name) return;
    for (const Node& each : line.items_at("inert"))
      log.known.inert[each.at("path").text()] = each.at("evidence").text();
    for (const Node& each : line.items_at("causes")) log.known.causes.push_back(each.texts());
    for (const Node& each : line.fields_at("results")) log.results.emplace(each.key(), read_result(each));
  });
  return log;
}

}  // namespace ckptcheck
