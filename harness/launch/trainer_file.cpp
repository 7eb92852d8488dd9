#include "harness/launch/trainer_file.h"

#include <re2/re2.h>

#include <algorithm>

#include "harness/compare/compare.h"
#include "harness/formats/store.h"
#include "harness/formats/toml.h"
#include "harness/launch/output_paths.h"
#include "harness/launch/signal_names.h"
#include "harness/secrets/sources.h"

namespace ckptcheck {
namespace {

void allow_placeholders(const Node& node, const Words& allowed) {
  for (const std::string& name : placeholders_in(node.text())) {
    if (contains(allowed, name)) continue;
    Secrets secrets;
    learn_variable(node.key(), node.text(), secrets);
    learn_command({node.text()}, secrets);
    if (secrets.masked_text(node.text()).find('{' + name + '}') == std::string::npos)
      node.fail("a secret in it has braces, which would be read as a placeholder; double them");
    node.fail(fmt::format("{{{}}} is not a placeholder here; {}", name, suggest(name, allowed)));
  }
}

Words read_command(const Node& node, const Words& placeholders) {
  allow_placeholders(node, placeholders);
  Words words = split_words(node);
  if (words.empty()) node.fail("the command is empty");
  if (words[0].find('=') != std::string::npos && words[0].find('/') > words[0].find('=')) {
    node.fail(fmt::format("commands run without a shell; set {} in the [env] table",
                          words[0].substr(0, words[0].find('='))));
  }
  for (const std::string& word : words) {
    for (const char* name : {"options", "device"}) {
      const std::string whole = fmt::format("{{{}}}", name);
      if (word != whole && uses_placeholder({word}, name)) node.fail(whole + " must be a word of its own");
    }
  }
  return words;
}

Words with_checkpoint_names(Words placeholders) {
  if (contains(placeholders, "s3")) placeholders.emplace_back("s3_key");
  const Words names = checkpoint_placeholders();
  placeholders.insert(placeholders.end(), names.begin(), names.end());
  return placeholders;
}

// Those that any command, option or variable may have.
Words with_places(Words placeholders, const Node& root) {
  placeholders.emplace_back("out");
  if (is_address(root.at("checkpoint").text()))
    placeholders.insert(placeholders.end(), {"s3", "s3_bucket", "s3_prefix"});
  return placeholders;
}

// A script that is not told of the fresh prefix would write over real objects.
void require_s3_placeholders(const Node& root, const TrainerFile& trainer) {
  for (const auto& [key, command] : {std::pair{"train", &trainer.train}, {"resume", &trainer.resume}}) {
    if (trainer.passes(*command, "s3") || trainer.passes(*command, "s3_prefix")) continue;
    root.at(key).fail(
        fmt::format("has no {{s3}}, so the trainer would write over your real objects; put {{s3}} in place "
                    "of {}, or {{s3_prefix}} in "
                    "place of its prefix, here or under [env]",
                    trainer.s3_folder.value()));
  }
}

ConfigKey read_config_key(const Node& table, const TrainerFile& trainer) {
  const fs::path file = real_path_of(table.at("file"), trainer);
  if (!contains({".json", ".yaml", ".yml", ".toml"}, file.extension().string()))
    table.at("file").fail("must end in .json, .yaml, .yml or .toml");
  if (trainer.isolate == Isolate::kNo || !trainer.probe)
    table.fail("needs isolation and the probe, since only a run's private copy of the file may be changed");
  return {file, table.at("key").text()};
}

void read_resume_config(const Node& table, TrainerFile& trainer) {
  table.allow({"file", "key", "value"});
  const Node value = table.at("value");
  if (value.value().as<bool>() == nullptr) allow_placeholders(value, with_checkpoint_names({"out"}));
  trainer.resume_config = {read_config_key(table, trainer), value.value()};
}

void read_length(const Node& table, TrainerFile& trainer) {
  const bool has_words = table.choose({"words", "file"}).key() == "words";
  table.allow(has_words ? Words{"value", "words"} : Words{"value", "file", "key"});
  Length& length = trainer.length.emplace(table.at("value").integer(1, kMostRunSteps));
  if (!has_words) {
    length.config = read_config_key(table, trainer);
    return;
  }
  allow_placeholders(table.at("words"), {"length"});
  length.words = split_words(table.at("words"));
  if (!uses_placeholder(length.words, "length")) table.at("words").fail("has no {length}");
}

// What the probe does to a script, beyond watching it.
void read_steering(const Node& root, TrainerFile& trainer) {
  trainer.inject_seed = root.flag_at("inject_seed");
  trainer.stop_at_total = root.flag_at("stop_at_total");
  if (const auto line = root.find("step_line")) {
    const std::string text = line->text();
    static const RE2 kPlace(R"((?s).*:\d{1,8}(,\d{1,8})*)", RE2::Latin1);
    if (!RE2::FullMatch(text, kPlace))
      line->fail("must be a file and a line, such as \"train.py:42\", or \"train.py:42,57\" for two loops");
    trainer.step_line = (fs::weakly_canonical(trainer.folder()) / text).lexically_normal();
  }
  trainer.side_optimizers = root.texts_at("side_optimizers");
  trainer.stage_optimizers = root.texts_at("stage_optimizers");
  for (const char* key :
       {"inject_seed", "stop_at_total", "step_line", "side_optimizers", "stage_optimizers"}) {
    if (const auto node = root.find(key); node && node->value() != false && !trainer.probe)
      node->fail("is done by the probe, which this file turns off");
  }
  if (const auto table = root.find("resume_config")) read_resume_config(*table, trainer);
  if (const auto table = root.find("length")) read_length(*table, trainer);
}

void read_devices(const Node& root, TrainerFile& trainer) {
  for (const Node& device : root.fields_at("devices")) {
    allow_placeholders(device, {"bin"});
    if (trainer.devices.empty()) trainer.default_device = device.key();
    trainer.devices[device.key()] = split_words(device);
  }
  for (const auto& [key, command] : {std::pair{"train", &trainer.train}, {"resume", &trainer.resume}}) {
    if (contains(*command, "{device}") != trainer.devices.empty()) continue;
    root.at(key).fail(trainer.devices.empty() ? "has {device}, but there is no [devices] table"
                                              : "has no {device}, so [devices] would do nothing");
  }
}

void read_ranks(const Node& root, TrainerFile& trainer) {
  if (const auto ranks = root.find("ranks")) trainer.ranks = ranks->integer(1, kMostRanks);
  for (const auto& [key, command] : {std::pair{"train", &trainer.train}, {"resume", &trainer.resume}}) {
    if (trainer.passes(*command, "ranks") == trainer.ranks.has_value()) continue;
    root.at(key).fail(trainer.ranks ? "has no {ranks}, so `ranks` would do nothing"
                                    : "has {ranks}, but `ranks` does not say how many");
  }
  for (const Node& item : root.items_at("reshard_to")) {
    if (!trainer.ranks) item.fail("needs `ranks`, the number to reshard from");
    const std::int64_t ranks = item.integer(1, kMostRanks);
    if (ranks == trainer.ranks || std::count(trainer.reshard_to.begin(), trainer.reshard_to.end(), ranks) > 0)
      item.fail("must differ from `ranks` and from the other items");
    trainer.reshard_to.push_back(ranks);
  }
}

void read_isolation(const Node& root, TrainerFile& trainer) {
  if (const auto isolate = root.find("isolate"); isolate && isolate->value().as<std::string>() != nullptr) {
    if (isolate->text() != "tracing") isolate->fail("must be true or false, with no quotes, or \"tracing\"");
    trainer.isolate = Isolate::kByTracing;
  } else if (isolate && !isolate->boolean()) {
    trainer.isolate = Isolate::kNo;
  }
  trainer.writable = root.texts_at("writable");
  for (const std::string& path : trainer.writable) {
    const bool names_a_user = path.starts_with('~') && path != "~" && !path.starts_with("~/");
    if (!path.empty() && !names_a_user && path.find_first_of("$*{") == std::string::npos) continue;
    root.at("writable")
        .fail(fmt::format("\"{}\" is not a plain path; it may start with ~/, but globs, variables and "
                          "placeholders are not expanded",
                          path));
  }
}

void read_metrics_keys(const Node& root, TrainerFile& trainer) {
  if (const auto pattern = root.find("metrics_pattern")) {
    check_log_pattern(*pattern);
    trainer.log_format.pattern = pattern->text();
  }
  for (const auto& [key, column] :
       {std::pair{"metrics_step", &trainer.log_format.step}, {"metrics_loss", &trainer.log_format.loss}}) {
    const auto name = root.find(key);
    if (!name) continue;
    if (!trainer.metrics || trainer.log_format.pattern)
      name->fail("names a column, so it needs `metrics` and no `metrics_pattern`");
    *column = name->text();
  }
}

void read_preemption(const Node& root, TrainerFile& trainer) {
  const auto signal = root.find("signal");
  for (const char* key : {"grace", "signal_exit_codes"}) {
    if (!signal && root.find(key)) root.at(key).fail("needs `signal`, such as signal = \"TERM\"");
  }
  if (!signal) return;
  std::string name = signal->text();
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::toupper(letter); });
  if (name.starts_with("SIG")) name.erase(0, 3);
  if (!preemption_signals().contains(name))
    signal->fail("must be a signal that a trainer can handle: TERM, INT, HUP, QUIT, USR1, USR2 or XCPU");
  Preemption& preemption = trainer.preemption.emplace(Preemption{name, preemption_signals().at(name)});
  if (const auto grace = root.find("grace")) preemption.grace = read_timeout(*grace);
  for (const Node& code : root.items_at("signal_exit_codes"))
    preemption.exit_codes.push_back(code.integer(0, 255));
}

void read_on_resume(const Node& root, TrainerFile& trainer) {
  if (const auto table = root.find("on_resume")) table->allow({"lr", "batch_size", "total"});
  for (const Node& each : root.fields_at("on_resume"))
    trainer.on_resume[each.key()] = each.one_of({"flag", "checkpoint"});
}

KnownFailure read_known_failure(const Node& entry) {
  const bool is_table = entry.value().as<Value::Table>() != nullptr;
  if (is_table) entry.allow({"reason", "component"});
  KnownFailure known{entry.key(), (is_table ? entry.at("reason") : entry).text(), std::nullopt,
                     entry.place()};
  if (known.reason.empty()) entry.fail("give the reason why it fails");
  if (const auto component = is_table ? entry.find("component") : std::nullopt)
    known.component = component_named(component->one_of(component_names()));
  return known;
}

Words names_in(const std::map<std::string, Words>& table) {
  Words names;
  for (const auto& [name, words] : table) names.push_back(name);
  return names;
}

void read_noise_keys(const Node& root, TrainerFile& trainer) {
  const auto rtol = root.find("rtol");
  trainer.measures_noise = rtol && !rtol->value().is_number();
  if (!trainer.measures_noise) {
    trainer.tolerance = read_tolerance(root);
  } else if (rtol->value() != Value("auto")) {
    rtol->fail("must be a number or \"auto\"");
  } else if (const auto atol = root.find("atol")) {
    atol->fail(
        "cannot go with rtol = \"auto\", which measures the whole tolerance; remove it, or give rtol a "
        "number");
  }
}

}  // namespace

fs::path TrainerFile::folder() const {
  fs::path own = fs::absolute(path).parent_path();
  if (cwd.empty()) return own;
  const fs::path chosen = fs::weakly_canonical(own / cwd);
  return chosen.has_filename() ? chosen : chosen.parent_path();
}

Words checkpoint_placeholders() {
  return {"checkpoint", "checkpoint_folder", "run_folder", "run_name", "step",
          "number",     "padded_number",     "next_number"};
}

bool TrainerFile::names_checkpoint() const {
  Words words = resume;
  if (resume_config && resume_config->second.as<std::string>() != nullptr)
    words.push_back(*resume_config->second.as<std::string>());
  return std::ranges::any_of(Words{"checkpoint", "step", "number", "padded_number", "next_number", "s3_key"},
                             [&](const std::string& name) { return uses_placeholder(words, name); });
}

Words TrainerFile::option_names() const { return names_in(options); }
Words TrainerFile::device_names() const { return names_in(devices); }

bool TrainerFile::passes(const Words& command, std::string_view placeholder) const {
  Words words = command;
  for (const auto& [name, value] : environment) words.push_back(value);
  return uses_placeholder(words, placeholder);
}

bool uses_placeholder(const Words& words, std::string_view name) {
  return std::any_of(words.begin(), words.end(),
                     [&](const std::string& word) { return contains(placeholders_in(word), name); });
}

double read_timeout(const Node& node) { return node.number(0.001, 1e7); }

TrainerFile read_trainer_file(const fs::path& path) {
  const Value value = read_toml(path);
  return read_trainer(Node(value, path.string()), path);
}

TrainerFile read_trainer(const Node& root, const fs::path& path) {
  check_file_version(root);
  root.allow({"version",
              "train",
              "resume",
              "checkpoint",
              "metrics",
              "total",
              "steps_per_epoch",
              "timeout",
              "ignore",
              "rtol",
              "atol",
              "probe",
              "ranks",
              "reshard_to",
              "options",
              "devices",
              "env",
              "known_failures",
              "faults",
              "isolate",
              "writable",
              "metrics_step",
              "metrics_loss",
              "metrics_pattern",
              "experiment_budget",
              "cwd",
              "out",
              "hide",
              "inject_seed",
              "stop_at_total",
              "step_line",
              "side_optimizers",
              "stage_optimizers",
              "resume_config",
              "length",
              "signal",
              "grace",
              "signal_exit_codes",
              "on_resume"});
  const Words placeholders =
      with_places({"total", "stop", "options", "device", "bin", "ranks", "port"}, root);
  TrainerFile trainer{.path = path,
                      .document = root.value(),
                      .train = read_command(root.at("train"), placeholders),
                      .resume = read_command(root.at("resume"), with_checkpoint_names(placeholders)),
                      .total = root.at("total").integer(1, kMostRunSteps)};
  if (const auto cwd = root.find("cwd")) trainer.cwd = cwd->text();
  read_isolation(root, trainer);
  allow_placeholders(root.at("checkpoint"), {"out", "step", "number"});
  if (const auto metrics = root.find("metrics")) allow_placeholders(*metrics, {"out"});
  read_output_paths(root, trainer);
  trainer.ignore = root.texts_at("ignore");
  read_noise_keys(root, trainer);
  if (const auto budget = root.find("experiment_budget")) trainer.experiment_budget = budget->number(0, 1e6);
  if (const auto probe = root.find("probe")) trainer.probe = probe->boolean();
  for (const Node& entry : root.fields_at("known_failures"))
    trainer.known_failures.push_back(read_known_failure(entry));
  read_metrics_keys(root, trainer);
  if (const auto steps = root.find("steps_per_epoch"))
    trainer.steps_per_epoch = steps->integer(1, kMostRunSteps);
  if (const auto timeout = root.find("timeout")) trainer.timeout = read_timeout(*timeout);
  for (const Node& option : root.fields_at("options")) {
    allow_placeholders(option, with_places({"value", "bin"}, root));
    trainer.options[option.key()] = split_words(option);
  }
  if (const auto faults = root.find("faults")) {
    trainer.faults = read_catalogue(*faults);
    const auto needs_option = [](const ListedFault& each) { return !each.rules; };
    if (std::any_of(trainer.faults.begin(), trainer.faults.end(), needs_option) &&
        !trainer.options.contains("fault"))
      faults->fail("nothing would inject them; add fault = \"--fault {value}\" to [options]");
  }
  read_devices(root, trainer);
  read_steering(root, trainer);
  read_preemption(root, trainer);
  read_on_resume(root, trainer);
  bool knows_out = trainer.in_place || uses_placeholder(trainer.train, "out");
  for (const Node& variable : root.fields_at("env")) {
    allow_placeholders(variable, with_places({"total", "stop", "bin", "ranks", "port"}, root));
    trainer.environment[variable.key()] = variable.text();
    knows_out = knows_out || uses_placeholder({variable.text()}, "out");
  }
  if (trainer.s3_folder) require_s3_placeholders(root, trainer);
  if (!knows_out && !trainer.s3_folder)
    root.at("train").fail(
        "has no {out}, so the trainer would not know where to write; pass it, or give `checkpoint` as the "
        "path at which the script saves by itself");
  read_ranks(root, trainer);
  return trainer;
}

}  // namespace ckptcheck
