#include "harness/report/audit_report.h"

#include <algorithm>
#include <cmath>

#include "harness/report/json_report.h"
#include "harness/report/style.h"

namespace ckptcheck {
namespace {

using audit::Audit;
using audit::Row;
using audit::Run;

std::string condition_of(const Row& row) {
  constexpr std::array kNames{"complete",   "weights_only", "export",        "incomplete", "damaged",
                              "not_finite", "unread",       "being_written", "temporary",  "gone"};
  return kNames.at(static_cast<std::size_t>(row.condition));
}

std::string condition_text(const Row& row) { return replaced(condition_of(row), "_", " "); }

Words components_of(const Row& row) {
  Words names;
  if (!row.facts) return names;
  for (const Component component : row.facts->components) {
    if (component != Component::kStep) names.emplace_back(name_of(component));
  }
  return names;
}

template <typename T>
Value or_null(const std::optional<T>& value) {
  return value ? Value(*value) : Value();
}

Value path_of(const Row* row) { return row != nullptr ? Value(row->save.path.string()) : Value(); }

void append(Value& list, Value item) { list.as<Value::List>()->push_back(std::move(item)); }

Value json_of(const Row& row) {
  Value json = Value::Table{{"path", path_of(&row)},
                            {"step", or_null(row.step)},
                            {"status", name_of(row.status())},
                            {"condition", condition_of(row)},
                            {"bytes", Value::of_unsigned(row.listing.bytes)},
                            {"components", Value::list_of(components_of(row))},
                            {"findings", to_value(row.findings)},
                            {"notes", Value::list_of(row.notes)},
                            {"run", row.save.run.string()}};
  if (row.save.target) json["target"] = row.save.target->string();
  if (!row.save.members.empty()) json["files"] = Value::list_of(row.save.members);
  if (!row.facts) return json;
  if (const auto& epoch = row.facts->snapshot.epoch) json["epoch"] = *epoch;
  if (const auto& rate = row.facts->snapshot.learning_rate) json["learning_rate"] = *rate;
  for (const auto& [name, norm] : row.facts->norms) json["norms"][name] = norm;
  return json;
}

std::string label_of(const Row& row) {
  const std::string more =
      row.save.members.empty() ? "" : fmt::format(" ({} files)", row.save.members.size());
  return printable(row.name + more + (row.save.target ? " -> " + row.save.target->filename().string() : ""));
}

std::string table_of(const Run& run, bool colour) {
  constexpr std::size_t kWidestName = 60;
  std::size_t width = std::string_view("checkpoint").size();
  std::size_t status_width = name_of(Status::kPass).size();
  for (const Row* row : run.rows) {
    width = std::max(width, std::min(kWidestName, label_of(*row).size()));
    status_width = std::max(status_width, name_of(row->status()).size());
  }
  const auto line = [&](const std::string& status, const std::string& name, const std::string& step,
                        const std::string& size, const std::string& condition,
                        const std::string& components) {
    const std::string text = fmt::format("{}  {:<{}}  {:>7}  {:>9}  {:<13}  {}", status, name, width, step,
                                         size, condition, components);
    return text.substr(0, text.find_last_not_of(' ') + 1) + "\n";
  };
  std::string text =
      line(std::string(status_width, ' '), "checkpoint", "step", "size", "condition", "components");
  for (const Row* row : run.rows)
    text += line(badge(row->status(), colour, status_width), label_of(*row),
                 row->step ? std::to_string(*row->step) : "-", show_bytes(row->listing.bytes),
                 condition_text(*row), join(components_of(*row), " "));
  return text;
}

std::string details_of(const Run& run, bool colour) {
  constexpr std::size_t kMostFindings = 3;
  std::string text;
  for (const Row* row : run.rows) {
    const bool repeats_its_target =
        row->save.target && row->depth == audit::Depth::kNone && row->listing.bytes > 0;
    if ((row->findings.empty() && row->notes.empty()) || repeats_its_target) continue;
    text += fmt::format("\n{} {}\n{}{}", badge(row->status(), colour), printable(row->name),
                        findings_text(row->findings, 1, kMostFindings), labelled("note", row->notes));
  }
  for (const Finding& finding : run.restarts.findings)
    text += fmt::format("\n{} {}\n{}", badge(finding.status, colour),
                        finding.status == Status::kFail ? "a restart lost state" : "a suspect restart",
                        findings_text({finding}, 1, 1));
  if (run.restarts.notes.empty() && run.restarts.not_checked.empty()) return text;
  return text + "\n" + labelled("note", run.restarts.notes, kMostFindings) +
         labelled("unchecked", run.restarts.not_checked);
}

std::string totals_of(const Audit& audit) {
  std::map<audit::Condition, std::pair<int, std::string>> conditions;
  std::map<Status, long long> restarts;
  long long rows = 0, links = 0;
  for (const Run& run : audit.runs) {
    for (const Row* row : run.rows) {
      ++(row->save.target && row->depth == audit::Depth::kNone ? links : rows);
      if (row->depth == audit::Depth::kNone && row->listing.bytes > 0) continue;
      conditions[row->condition] = {conditions[row->condition].first + 1, condition_text(*row)};
    }
    for (const Finding& finding : run.restarts.findings) ++restarts[finding.status];
  }
  Words parts;
  for (const auto& [condition, count] : conditions)
    parts.push_back(fmt::format("{} {}", count.first, count.second));
  const long long lost = restarts[Status::kFail];
  const long long suspects = restarts[Status::kInconclusive];
  return fmt::format("{}{}: {}; {}{}", counted(rows, "checkpoint"),
                     links > 0 ? " and " + counted(links, "link") : "", join(parts),
                     lost > 0       ? counted(lost, "sign") + " of a lossy restart"
                     : suspects > 0 ? "no proof of a lossy restart"
                                    : "no sign of a lossy restart",
                     suspects > 0 ? ", " + counted(suspects, "suspect") : "");
}

// Of each stretch of a long log, the lowest and the highest row are kept, so that a spike still shows.
Value points_of(const std::vector<LoggedLoss>& rows) {
  constexpr std::size_t kStretches = 500;
  const std::size_t length = rows.size() / kStretches + 1;
  Value points = Value::List{};
  for (std::size_t first = 0; first < rows.size(); first += length) {
    const auto stretch = std::span(rows).subspan(first, std::min(length, rows.size() - first));
    const auto [low, high] = std::ranges::minmax_element(stretch, {}, &LoggedLoss::loss);
    append(points, Value::List{std::min(low, high)->step, std::min(low, high)->loss});
    if (low != high) append(points, Value::List{std::max(low, high)->step, std::max(low, high)->loss});
  }
  return points;
}

Value curves_of(const Run& run) {
  audit::Rows rows = run.rows;
  std::erase_if(rows, [](const Row* row) {
    return row->depth == audit::Depth::kNone ||
           (!row->step && (!row->facts || !row->facts->has_training_state) && row->save.name.numbers.empty());
  });
  // A step that is only the optimizer's count goes back when that is lost.
  const bool has_steps =
      std::ranges::count_if(rows, [](const Row* row) { return row->facts && !row->step; }) == 0 &&
      std::ranges::any_of(rows, [](const Row* row) { return row->step.has_value(); }) &&
      std::ranges::adjacent_find(rows, [](const Row* a, const Row* b) {
        return b->step && a->step > b->step && !b->is_unsettled();
      }) == rows.end();
  Value saves = Value::List{};
  std::int64_t number = 0;
  for (const Row* row : rows) {
    if (has_steps && !row->step) continue;
    Value save = json_of(*row);
    save["name"] = row->name;
    save["at"] = has_steps ? *row->step : ++number;
    append(saves, std::move(save));
  }
  return Value::Table{{"run", run.folder.string()},
                      {"unit", has_steps ? "step" : "save"},
                      {"saves", saves},
                      {"findings", to_value(run.restarts.findings)},
                      {"loss", points_of(run.losses)},
                      {"learning_rate", points_of(run.learning_rates)}};
}

void add_case(Value& report, Value result, const Findings& findings) {
  result["findings"] = to_value(findings);
  // The first of a checkpoint's findings stands for the others.
  for (const Finding& finding : std::span(findings).first(*result.find("family") == Value("checkpoints")
                                                              ? std::min<std::size_t>(1, findings.size())
                                                              : findings.size())) {
    Value cause = to_value(finding);
    cause["cases"] = Value::List{*result.find("name")};
    append(report[finding.status == Status::kFail ? "causes" : "obstacles"], std::move(cause));
  }
  append(report["cases"], std::move(result));
}

}  // namespace

std::string no_checkpoint_in(const std::string& folder) {
  return fmt::format("{}: holds no checkpoint; give the folder that the trainer saves into", folder);
}

Value json_of(const Audit& audit, const std::string& folder) {
  Value json = json_envelope(name_of(audit.status()));
  Value checkpoints = Value::List{};
  Value runs = Value::List{};
  Findings findings = audit.obstacles;
  for (const Run& run : audit.runs) {
    for (const Row* row : run.rows) append(checkpoints, json_of(*row));
    findings.insert(findings.end(), run.restarts.findings.begin(), run.restarts.findings.end());
    append(runs, Value::Table{{"path", run.folder.string()},
                              {"resume_from", path_of(run.resume_from)},
                              {"notes", Value::list_of(run.restarts.notes)},
                              {"not_checked", Value::list_of(run.restarts.not_checked)}});
  }
  std::ranges::stable_sort(findings, {}, &Finding::status);
  if (audit.status() == Status::kError) {
    json["error"] = no_checkpoint_in(folder);
    json["code"] = "no_checkpoint";
  }
  json["checkpoints"] = std::move(checkpoints);
  json["resume_from"] = path_of(audit.resume_from);
  json["findings"] = to_value(findings);
  json["runs"] = std::move(runs);
  json["notes"] = Value::list_of(audit.notes);
  return json;
}

std::string text_of(const Audit& audit, bool colour) {
  std::string text;
  for (const Run& run : audit.runs) {
    if (audit.runs.size() > 1) text += fmt::format("== {}\n", printable(run.folder.string()));
    text += table_of(run, colour) + details_of(run, colour) + "\n";
  }
  text += findings_text(audit.obstacles, 1, audit.obstacles.size());
  for (const std::string& note : audit.notes) text += printable(note) + "\n";
  text += audit.resume_from != nullptr
              ? fmt::format("Resume from {}\n", printable(audit.resume_from->save.path.string()))
              : "No checkpoint can be resumed from.\n";
  return text + fmt::format("{} {}\n", badge(audit.status(), colour), totals_of(audit));
}

Value as_cases(const Audit& audit, const std::string& folder) {
  if (audit.status() == Status::kError) return json_error(no_checkpoint_in(folder));
  Value report = json_envelope(name_of(audit.status()));
  for (const char* field : {"cases", "causes", "obstacles", "curves"}) report[field] = Value::List{};
  Words notes = audit.notes;
  notes.push_back(fmt::format("{}: {}", folder, totals_of(audit)));
  notes.push_back(audit.resume_from != nullptr ? "Resume from " + audit.resume_from->save.path.string()
                                               : "No checkpoint can be resumed from.");
  report["notes"] = Value::list_of(notes);
  for (const Run& run : audit.runs) {
    for (const Row* row : run.rows) {
      Words title{condition_text(*row), row->step ? fmt::format("step {}", *row->step) : "",
                  show_bytes(row->listing.bytes), join(components_of(*row), " ")};
      std::erase(title, "");
      Value result = Value::Table{{"name", row->name},
                                  {"family", "checkpoints"},
                                  {"title", join(title, " · ")},
                                  {"status", name_of(row->status())}};
      result["notes"] = Value::list_of(row->is_unsettled() ? Words{} : row->notes);
      add_case(report, std::move(result),
               row->is_unsettled()
                   ? Findings{{Status::kSkip, condition_of(*row),
                               fmt::format("It was passed over, since {}.",
                                           row->notes.empty() ? "its target was" : row->notes[0])}}
                   : row->findings);
    }
    if (run.restarts.not_checked.empty()) continue;
    add_case(report,
             Value::Table{{"name", "restarts of " + run.folder.string()},
                          {"family", "restarts"},
                          {"title", "Whether each restart kept the run's state"},
                          {"status", name_of(status_of(run.restarts.findings))},
                          {"notes", Value::list_of(run.restarts.notes)},
                          {"unobserved", Value::list_of(run.restarts.not_checked)}},
             run.restarts.findings);
    append(report["curves"], curves_of(run));
  }
  if (!audit.obstacles.empty())
    add_case(report,
             Value::Table{{"name", "search"},
                          {"family", "folders"},
                          {"title", "Every folder was searched"},
                          {"status", name_of(status_of(audit.obstacles))}},
             audit.obstacles);
  return report;
}

}  // namespace ckptcheck
