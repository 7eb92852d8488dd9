#include "harness/cli/run_command.h"

#include <algorithm>

#include "harness/cases/discover.h"
#include "harness/formats/json.h"
#include "harness/launch/process.h"
#include "harness/report/json_report.h"
#include "harness/report/progress.h"
#include "harness/report/style.h"
#include "harness/report/terminal.h"
#include "harness/tree/parallel.h"

namespace ckptcheck {
namespace {

Words verdict_flags(const RunArguments& arguments) {
  Words flags;
  if (arguments.trainer) flags.insert(flags.end(), {"--trainer", *arguments.trainer});
  if (arguments.device) flags.insert(flags.end(), {"--device", *arguments.device});
  if (arguments.fault) flags.insert(flags.end(), {"--fault", *arguments.fault});
  if (arguments.timeout) flags.insert(flags.end(), {"--timeout", Value(*arguments.timeout).show()});
  if (arguments.catches) flags.emplace_back("--catches");
  if (arguments.no_skip) flags.emplace_back("--no-skip");
  return flags;
}

int list_cases(std::vector<Case> cases, const Setup& setup, bool json) {
  for (Case& each : cases) each.invalid = find_mistake(each, setup);
  print(json ? to_json(json_listing(cases), 2) + "\n" : listing_text(cases));
  const bool valid =
      std::none_of(cases.begin(), cases.end(), [](const Case& each) { return each.invalid.has_value(); });
  return exit_code(valid ? Status::kPass : Status::kError);
}

}  // namespace

int run_command(const RunArguments& arguments) {
  const fs::path bin = fs::canonical("/proc/self/exe").parent_path();
  const fs::path share = bin.parent_path() / "share" / "ckptcheck";
  const TrainerFile reference = read_trainer_file(share / "reference.toml");
  const Setup setup{.trainer = arguments.trainer ? read_trainer_file(*arguments.trainer) : reference,
                    .standard_options = reference.option_names(),
                    .bin = bin,
                    .timeout = arguments.timeout,
                    .fault = arguments.fault,
                    .device = arguments.device};
  if (setup.device && !setup.trainer.devices.contains(*setup.device)) {
    throw Error("{}: [devices] has no \"{}\"; {}", setup.trainer.path.string(), *setup.device,
                suggest(*setup.device, setup.trainer.device_names()));
  }
  std::vector<Case> cases =
      discover_cases(arguments.targets, fs::canonical(share / "cases"), setup.trainer.path);
  keep_only(cases, arguments.only);
  if (arguments.list) return list_cases(std::move(cases), setup, arguments.json);

  // Made before the cases run, so that a bad path costs no time and an old report cannot pass for this one.
  const fs::path report_file = fs::path(arguments.report.value_or("")) / "report.json";
  if (arguments.report) {
    fs::create_directories(*arguments.report);
    write_file(report_file, to_json(json_error("the run did not finish"), 2) + "\n");
  }
  const SuiteOptions options{.jobs = arguments.jobs.value_or(usable_cores()),
                             .work = arguments.work ? fs::path(*arguments.work) : fs::temp_directory_path(),
                             .keep = arguments.keep,
                             .no_skip = arguments.no_skip,
                             .catches = arguments.catches};
  const bool colour = wants_colour();
  Progress progress(arguments.json ? nullptr : stdout, stderr, colour);
  catch_interrupts();
  const SuiteResult suite =
      run_suite(cases, setup, options,
                {[&](const std::string& name) { progress.started(name); },
                 [&](const CaseResult& result, std::size_t total) { progress.finished(result, total); }});

  const Report report{suite, setup.trainer.path, {arguments.program, "run"}, verdict_flags(arguments)};
  const std::string json = to_json(json_report(report), 2) + "\n";
  if (arguments.report) write_file(report_file, json);
  const int signal = interrupt_signal();
  print(arguments.json ? json : signal != 0 ? "\ninterrupted\n" : closing_text(report, colour));
  return signal != 0 ? 128 + signal : exit_code(suite.status);
}

}  // namespace ckptcheck
