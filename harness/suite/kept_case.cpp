#include "harness/suite/kept_case.h"

#include <algorithm>

#include "harness/expect/expectations.h"
#include "harness/formats/disk.h"
#include "harness/formats/json.h"
#include "harness/run/file_watch.h"
#include "harness/run/run_files.h"
#include "harness/run/stored_run.h"
#include "harness/secrets/secrets.h"
#include "harness/suite/kept_folder.h"

namespace ckptcheck {
namespace {

constexpr std::string_view kManifest = "case.jsonl";
constexpr std::string_view kCaseFile = "case.toml";

// What the controls wrote is never changed, so the cases can share its bytes.
void own_controls(const fs::path& folder) {
  for (const fs::path& run : entries_now(folder / "runs")) {
    if (!fs::is_symlink(run)) continue;
    const fs::path shared = fs::read_symlink(run);
    fs::remove(run);
    fs::create_directory(run);
    for (const fs::path& entry : entries_now(shared)) {
      if (entry.filename() != "layer") link_tree(entry, run / entry.filename());
    }
    list_layer({shared / "layer"}, run);
  }
}

// Its place in the kept folder, or its own path if it is too large to be copied.
std::string keep_input(const fs::path& input, const fs::path& folder, std::size_t number) {
  constexpr std::uint64_t kLargest = std::uint64_t{64} << 20U;
  std::uint64_t bytes = size_now(input);
  for (const fs::path& file : entries_under(input)) bytes += size_now(input / file);
  if (bytes > kLargest) return input;
  const fs::path kept = fs::path("inputs") / std::to_string(number) / input.filename();
  fs::create_directories(folder / kept.parent_path());
  copy_checkpoint(input, folder / kept, files_named_by(input));
  return kept;
}

// The catalogue of faults is another file, and JSON has no lines.
Value trainer_fields(const TrainerFile& trainer) {
  Value document = trainer.document;
  std::erase_if(*document.as<Value::Table>(), [](const Field& field) { return field.key == "faults"; });
  Value::List lines;
  for (const KnownFailure& each : trainer.known_failures) lines.emplace_back(each.place.line);
  return Value::Table{
      {"file", trainer.path.string()}, {"document", document}, {"known_failure_lines", lines}};
}

TrainerFile trainer_in(const Node& fields) {
  TrainerFile trainer = read_trainer(fields.at("document"), fields.at("file").text());
  const std::vector<Node> lines = fields.items_at("known_failure_lines");
  for (std::size_t i = 0; i < std::min(lines.size(), trainer.known_failures.size()); ++i)
    trainer.known_failures[i].place = {trainer.path, static_cast<int>(lines[i].integer(0, INT32_MAX))};
  return trainer;
}

Case case_in(const Node& root, const fs::path& folder) {
  CaseSource source{.file = root.at("file").text(),
                    .text = read_text(folder / kCaseFile),
                    .inputs = CaseInputs{},
                    .is_generated = root.flag_at("is_generated")};
  for (const Node& input : root.items_at("inputs"))
    (*source.inputs)[input.at("as").text()] = folder / input.at("path").text();
  Axes axes;
  for (const Node& axis : root.fields_at("axes")) axes[axis.key()] = {axis.integer()};

  const std::string name = root.at("name").text();
  for (Case& each : read_cases(source, root.at("listed_as").text(), axes, expectation_kinds())) {
    if (each.invalid) throw Error("{}: {}", (folder / kCaseFile).string(), each.invalid->message);
    if (each.name == name) return std::move(each);
  }
  root.at("name").fail("the case file has no such case");
}

Setup setup_in(const Node& root, const Case& spec, const fs::path& folder) {
  Setup setup{.trainer = trainer_in(root.at("trainer")),
              .standard_options = root.texts_at("standard_options"),
              .bin = fs::canonical("/proc/self/exe").parent_path(),
              .probe_source = root.flag_at("probes") ? "the probe" : ""};
  if (const auto timeout = root.find("timeout")) setup.timeout = read_timeout(*timeout);
  if (const auto fault = root.find("fault")) setup.fault = fault->text();
  if (const auto device = root.find("device")) setup.device = device->text();
  if (const auto seed = root.find("seed")) setup.seed = seed->integer();
  if (const auto budget = root.find("crash_budget")) setup.sweeps.budget = budget->integer(1);
  setup.sweeps.seed = root.at("crash_seed").integer(0);
  setup.sweeps.stops_at_failure = root.flag_at("stops_at_failure");
  if (const auto rules = root.find("faulty_rules")) {
    const fs::path replaced =
        root.flag_at("replaces_rules") && spec.classify ? spec.classify->rules_file : folder;
    setup.trainer.faults = {
        {setup.fault.value_or(""), Component::kKeys, {{replaced, folder / rules->text()}}}};
  }
  return setup;
}

}  // namespace

void seal_case(const CaseResult& result, const Task& task, const Setup& setup, const SuiteOptions& options) {
  const fs::path& folder = result.folder.value();
  const Case& spec = *task.spec;
  own_controls(folder);
  own_controls(folder / kLaterCuts);
  write_file(folder / kCaseFile, known_secrets().masked_text(*spec.text));

  Value fields =
      Value::Table{{"version", kKeptVersion},
                   {"name", spec.name},
                   {"listed_as", spec.name.substr(0, spec.name.size() - suffix_of(spec.choice).size())},
                   {"file", spec.file.string()},
                   {"is_generated", spec.is_generated},
                   {"trainer", trainer_fields(setup.trainer)},
                   {"standard_options", Value::list_of(setup.standard_options)},
                   {"probes", setup.probes()},
                   {"crash_seed", setup.sweeps.seed},
                   {"stops_at_failure", setup.sweeps.stops_at_failure},
                   {"must_catch", task.must_catch.has_value()},
                   {"no_skip", options.no_skip},
                   {"expects_failures", options.expects_failures},
                   {"program", Value::list_of(options.program)},
                   {"flags", Value::list_of(options.flags)},
                   {"seconds", result.seconds},
                   {"notes", Value::list_of(result.how_it_ran)},
                   {"has_every_run", result.has_every_run}};
  if (setup.timeout) fields["timeout"] = *setup.timeout;
  if (setup.fault) fields["fault"] = *setup.fault;
  if (setup.device) fields["device"] = *setup.device;
  if (setup.seed) fields["seed"] = *setup.seed;
  if (setup.sweeps.budget) fields["crash_budget"] = *setup.sweeps.budget;
  for (const Field& axis : spec.choice) {
    if (axis.value.as<std::int64_t>() != nullptr) fields["axes"][axis.key] = axis.value;
  }

  Value::List inputs;
  for (const auto& [as, path] : spec.inputs)
    inputs.emplace_back(Value::Table{{"as", as}, {"path", keep_input(path, folder, inputs.size() + 1)}});
  if (const ListedFault::Rules* rules = setup.faulty_rules()) {
    fields["faulty_rules"] = keep_input(rules->faulty, folder, 0);
    fields["replaces_rules"] = spec.classify && spec.classify->rules_file == rules->correct;
  }
  fields["inputs"] = inputs;
  write_file(folder / kManifest, to_json(known_secrets().masked(std::move(fields))) + "\n");
}

Rejudged judge_kept_case(const fs::path& given) {
  if (!fs::is_regular_file(given / kManifest)) {
    const auto inner = entries_now(given);
    const auto kept =
        std::ranges::find_if(inner, [](const fs::path& each) { return fs::exists(each / kManifest); });
    throw Error("{}: is no kept case, since it has no {}; give {}", given.string(), kManifest,
                kept != inner.end() ? "one case's folder, such as " + kept->string()
                                    : "the `folder` of a case that `run` kept");
  }
  const fs::path folder = fs::canonical(given);
  const Value document = read_json(folder / kManifest);
  const Node root(document, (folder / kManifest).string());
  check_kept_version(root);
  if (!root.flag_at("has_every_run")) {
    throw Error(
        "{}: the runs of its crash states took more than {}, and not all were kept; run the case with --keep",
        folder.string(), show_bytes(TrainerRuns::kMostReleasedBytes));
  }

  Rejudged again{std::make_unique<Case>(case_in(root, folder))};
  const Setup setup = setup_in(root, *again.spec, folder);
  again.trainer_file = setup.trainer.path;
  again.options = {.no_skip = root.flag_at("no_skip"),
                   .expects_failures = root.flag_at("expects_failures"),
                   .program = root.texts_at("program"),
                   .flags = root.texts_at("flags")};

  KeptRuns source(setup.trainer);
  CaseResult result = run_case(*again.spec, setup, source, folder);
  result.seconds = root.at("seconds").number(0);
  result.how_it_ran = root.texts_at("notes");
  settle(result, {again.spec.get(), root.flag_at("must_catch") ? setup.fault : std::nullopt, setup.seed},
         setup, again.options);
  again.suite.seconds = result.seconds;
  again.suite.cases.push_back(std::move(result));
  sum_up(again.suite);
  return again;
}

}  // namespace ckptcheck
