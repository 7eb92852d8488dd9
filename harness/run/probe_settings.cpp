#include "harness/run/probe_settings.h"

#include "harness/case/matrix.h"
#include "harness/formats/json.h"
#include "harness/run/in_place.h"

namespace ckptcheck {
namespace {

Value::List config_edits(const RunPlan& plan, const TrainerFile& trainer, const Placeholders& values) {
  Value::List edits;
  const auto add = [&](const ConfigKey& where, const Value& value) {
    edits.emplace_back(Value::Table{{"file", where.file.string()}, {"key", where.key}, {"value", value}});
  };
  if (values.contains("length") && trainer.length->config)
    add(*trainer.length->config, std::stoll(values.at("length")));
  if (plan.spec->resume && trainer.resume_config) {
    const auto& [where, value] = *trainer.resume_config;
    const auto* pattern = value.as<std::string>();
    const std::string text = pattern != nullptr ? fill(*pattern, values) : "";
    add(where, pattern == nullptr ? value : is_digits(text) ? Value(std::stoll(text)) : Value(text));
  }
  return edits;
}

Value settings_of(const RunRequest& request, const TrainerFile& trainer, const Words& warm_up_sites) {
  const RunPlan& plan = request.plan;
  Value settings = plan.experiment;
  settings["gather"] = plan.gathers;
  const bool is_compared =
      !plan.experiment.is_null() || plan.spec->resume || plan.is_control || plan.stop == plan.total;
  // Nothing is held against the live state of a recovery from a crash, nor of a run that is cut, unless noise
  // leaves that as the only exact witness.
  if ((is_compared || trainer.measures_noise) && !request.lay_out && !plan.discovers) {
    settings["census"] = Value::Table{
        {"total", plan.total}, {"steps_before", plan.start}, {"updates_before", plan.updates_before}};
    if (trainer.measures_noise) settings["census"]["at_pauses"] = true;
  }
  if (request.stop_rule && request.stop_rule->updates) settings["pause_from"] = *request.stop_rule->updates;
  if (request.stop_rule && request.stop_rule->runs_free) settings["runs_free"] = true;
  if (request.stop_rule && request.stop_rule->signal && request.stop_rule->signal->by_probe) {
    settings["signal"] = Value::Table{{"phase", plan.spec->signal->phase},
                                      {"after", request.stop_rule->signal->after},
                                      {"outputs", Value::list_of(request.stop_rule->signal->outputs)},
                                      {"twice", plan.spec->signal->twice},
                                      {"lost_rank", plan.spec->signal->lost_rank}};
  }
  if (plan.probe_answers) settings["attributes"] = plan.spec->attribute_requests;
  if (trainer.is_ended_at(plan.total)) settings["end_after"] = plan.total - plan.start;
  if (plan.spec->resume) settings["resumes"] = true;
  if (!warm_up_sites.empty()) settings["warm_up_sites"] = Value::list_of(warm_up_sites);
  if (!trainer.side_optimizers.empty()) settings["side_optimizers"] = Value::list_of(trainer.side_optimizers);
  if (!trainer.stage_optimizers.empty())
    settings["stage_optimizers"] = Value::list_of(trainer.stage_optimizers);
  if (plan.hashes_as_files) settings["hashes_as_files"] = true;
  if (plan.looks_at_start) settings["looks_at_start"] = true;
  if (plan.other_rounding) settings["nudges_weights"] = true;
  if (plan.discovers) settings["ends_on_request"] = true;
  return settings;
}

}  // namespace

void instruct_probe(const RunResult& run, const TrainerFile& trainer, const Words& warm_up_sites,
                    const Placeholders& values, Environment& environment) {
  const RunPlan& plan = run.plan();
  fs::create_directory(run.probe_folder());
  write_file(run.probe_folder() / "settings.json", to_json(settings_of(run.request, trainer, warm_up_sites)));

  Environment own;
  own["CKPTCHECK_OUT"] = run.live;
  if (!plan.experiment.is_null()) own["CKPTCHECK_EXPERIMENT"] = "1";
  if (plan.fast_clock) own["CKPTCHECK_FAST_CLOCK"] = "1";
  if (plan.discovers) own["CKPTCHECK_DISCOVERY"] = "1";
  if (trainer.step_line) own["CKPTCHECK_STEP_LINE"] = *trainer.step_line;
  // With its parent's seed, a resumed run would draw the same split again, and hide that it was not saved.
  if (trainer.inject_seed)
    own["CKPTCHECK_SEED"] = std::to_string((2 * plan.generation) + (plan.other_seed ? 1 : 0));
  if (const Value::List edits = config_edits(plan, trainer, values); !edits.empty())
    own["CKPTCHECK_EDITS"] = to_json(edits);
  if (trainer.in_place) own["CKPTCHECK_IN_PLACE"] = "1";
  if (trainer.in_place) list_inherited_files(run);

  // A launcher may pass only a few variables on to another machine, and the probe then reads these.
  std::string entries;
  for (const auto& [name, value] : own)
    entries += fmt::format("{}={}", name, environment[name] = value) + '\0';
  write_file(run.probe_folder() / "variables", entries);
}

Words edited_keys(const RunPlan& plan, const TrainerFile& trainer, const Placeholders& values) {
  Words keys;
  for (const Value& edit : config_edits(plan, trainer, values))
    keys.push_back(plain_text(*edit.find("key")) + "=" + plain_text(*edit.find("value")));
  return keys;
}

}  // namespace ckptcheck
