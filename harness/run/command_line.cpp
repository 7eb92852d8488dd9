#include "harness/run/command_line.h"

#include <algorithm>

#include "harness/case/matrix.h"
#include "harness/formats/json.h"
#include "harness/formats/safetensors.h"

namespace ckptcheck {
namespace {

// A run that must find its own checkpoint is not told which that is.
const Words& pattern_of_command(const RunPlan& plan, const TrainerFile& trainer) {
  const bool searches =
      std::ranges::any_of(plan.options, [](const OptionUse& use) { return use.name == "auto_resume"; });
  return plan.spec->resume && !(searches && trainer.names_checkpoint()) ? trainer.resume : trainer.train;
}

// The value of an option that stands for a file, which is written now if the harness makes it.
std::string file_for(const RunResult& run, const std::string& option) {
  if (option == "init") return run.source->string();
  if (option == "outputs") return run.outputs().string();
  const fs::path path = run.folder / (option == "batch" ? "batch.safetensors" : "attributes.json");
  option == "batch" ? write_safetensors(*run.spec().inline_batch, path)
                    : write_file(path, to_json(run.spec().attribute_requests, 2));
  return path.string();
}

}  // namespace

Placeholders placeholders_of(const RunResult& run, const Saved& resumed, const Setup& setup) {
  const RunPlan& plan = run.plan();
  const TrainerFile& trainer = setup.trainer;
  Placeholders values{{"out", run.live.string()},
                      {"total", std::to_string(plan.total)},
                      {"stop", std::to_string(plan.ended_by_harness ? plan.total : plan.stop)},
                      {"step", std::to_string(run.resumes ? resumed.step.value_or(plan.start) : 0)},
                      {"ranks", std::to_string(plan.ranks.value_or(1))},
                      {"bin", setup.bin.string()}};
  if (trainer.passes(pattern_of_command(plan, trainer), "port")) values["port"] = std::to_string(free_port());
  if (run.resumes)
    values.merge(CheckpointPattern(trainer.checkpoint, trainer.metrics).names_of(resumed.relative, run.live));
  if (trainer.length && plan.total > trainer.total)
    values["length"] =
        std::to_string((trainer.length->value * plan.total + trainer.total - 1) / trainer.total);
  return values;
}

Words command_of(const RunResult& run, const TrainerFile& trainer, const Placeholders& values) {
  const RunPlan& plan = run.plan();
  Words options;
  for (const OptionUse& use : plan.options) {
    Placeholders with_value = values;
    with_value["value"] = use.value.is_null() ? file_for(run, use.name) : plain_text(use.value);
    for (const std::string& word : trainer.options.at(use.name)) options.push_back(fill(word, with_value));
  }
  Words pattern = pattern_of_command(plan, trainer);
  if (!contains(pattern, "{options}")) pattern.emplace_back("{options}");
  if (values.contains("length"))
    pattern.insert(pattern.end(), trainer.length->words.begin(), trainer.length->words.end());
  Words words;
  for (const std::string& word : pattern) {
    Words filled = word == "{device}" ? trainer.devices.at(plan.device) : Words{word};
    for (std::string& each : filled) each = fill(each, values);
    if (word == "{options}") filled = options;
    words.insert(words.end(), filled.begin(), filled.end());
  }
  return words;
}

}  // namespace ckptcheck
