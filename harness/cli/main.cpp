#include <CLI/CLI.hpp>

#include "harness/cli/run_command.h"
#include "harness/formats/json.h"
#include "harness/report/json_report.h"

namespace ckptcheck {
namespace {

void define_run(CLI::App& run, RunArguments& arguments) {
  run.footer(
      "Examples:\n  ckptcheck run\n  ckptcheck run restart --trainer my.toml\n"
      "  ckptcheck run restart --fault moments-dropped");
  run.add_option("cases", arguments.targets,
                 "Case files, folders or built-in families; by default, all that are built in");
  run.add_option("--trainer", arguments.trainer, "The trainer file; by default, the reference trainer's")
      ->type_name("FILE");
  run.add_option("--device", arguments.device,
                 "One of the trainer file's devices: cpu or cuda for the reference")
      ->type_name("NAME");
  run.add_option("-j,--jobs", arguments.jobs, "Cases to run at once; by default, one for each core")
      ->check(CLI::Range(1, 1024));
  run.add_option("--only", arguments.only, "Keep the cases whose names match")
      ->type_name("GLOB")
      ->allow_extra_args(false);
  run.add_option("--timeout", arguments.timeout, "Seconds that one run may take")
      ->check(CLI::Range(0.001, 1e7));
  run.add_option("--report", arguments.report, "Write report.json into this folder")->type_name("DIR");
  run.add_option("--work", arguments.work, "Where to make the working folders; by default, TMPDIR")
      ->type_name("DIR");
  auto* fault = run.add_option("--fault", arguments.fault, "Inject one of the trainer's deliberate defects")
                    ->type_name("NAME");
  run.add_flag("--catches", arguments.catches, "Check that each case fails under each fault that it names")
      ->excludes(fault);
  run.add_flag("--keep", arguments.keep, "Keep the working folders of cases that pass, too");
  run.add_flag("--no-skip", arguments.no_skip, "Count a skipped case as a failure");
  run.add_flag("--list", arguments.list, "Validate and list the cases, and run nothing");
  run.add_flag("--json", arguments.json, "Print one JSON object, and nothing else");
}

int fail(const std::string& message, bool json) {
  fmt::print(stderr, "error: {}\n", printable(message));
  if (json) fmt::print("{}\n", to_json(json_error(message), 2));
  return exit_code(Status::kError);
}

int run_program(const Words& words) {
  CLI::App app("Proves that a training run survives being saved and resumed, or names what does not.",
               "ckptcheck");
  const bool json = contains(words, "--json");
  try {
    RunArguments arguments{.program = words.front()};
    app.set_version_flag("--version", CKPTCHECK_VERSION);
    app.require_subcommand(1);
    define_run(*app.add_subcommand("run", "Run cases on a trainer"), arguments);
    app.parse(Words(words.rbegin(), words.rend() - 1));
    const int code = run_command(arguments);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
      return fail("cannot write to standard output", false);
    return code;
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    return fail(fmt::format("{}; see --help", error.what()), json);
  } catch (const std::exception& error) {
    return fail(error.what(), json);
  }
}

}  // namespace
}  // namespace ckptcheck

int main(int argc, char** argv) { return ckptcheck::run_program({argv, argv + argc}); }
