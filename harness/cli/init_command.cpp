#include "harness/cli/init_command.h"

#include "harness/formats/file.h"
#include "harness/launch/command.h"
#include "harness/launch/template.h"
#include "harness/report/check_report.h"
#include "harness/report/json_report.h"
#include "harness/report/style.h"

namespace ckptcheck {

namespace {

int finish(const InitArguments& arguments, Value report, const std::string& text) {
  report["file"] = arguments.output;
  arguments.json
      ? print_json(std::move(report))
      : print(fmt::format("{}{}\n", text, shell_line({"ckptcheck", "run", "--trainer", arguments.output})));
  return exit_code(Status::kPass);
}

int write_discovered(const InitArguments& arguments, const Discovery& discovery,
                     const std::string& framework) {
  const bool has_secrets = discovery.write();
  Value report = json_envelope(name_of(Status::kPass));
  report["framework"] = framework;
  report["missing_flags"] = Value::List{};
  report["discovered"] = to_value(discovery.discovered);
  return finish(arguments, std::move(report),
                fmt::format("{}Wrote {} for {}.\n{}Next: ", discovered_text(discovery.discovered),
                            printable(arguments.output), printable(framework),
                            has_secrets ? fmt::format("{}\n", kMaskedNote) : ""));
}

int from_a_command(const InitArguments& arguments) {
  Discovery discovery(arguments.discovery, arguments.output);
  const std::optional<Finding> failure = discovery.run();
  const Discovered& discovered = discovery.discovered;
  if (!failure)
    return write_discovered(arguments, discovery,
                            discovered.framework.empty() ? "this command" : discovered.framework);
  arguments.json ? print_json(json_failure(discovered, *failure)) : print(failure_text(discovered, *failure));
  return interrupt_signal() != 0 ? 128 + interrupt_signal() : exit_code(Status::kError);
}

int from_a_script(const InitArguments& arguments) {
  const bool names_framework = contains(framework_names(), arguments.script) && !fs::exists(arguments.script);
  const fs::path script = names_framework ? InitArguments{}.script : arguments.script;
  if (!fs::is_regular_file(script) && script != InitArguments{}.script) {
    throw Error("{}: no such script or framework; {}", script.string(),
                suggest(script.string(), framework_names()));
  }
  const std::string source = fs::is_regular_file(script) ? read_text(script) : "";
  const std::string framework =
      arguments.framework.value_or(names_framework ? arguments.script : guess_framework(source));

  std::string why_a_template;
  const bool can_be_watched = !source.empty() && is_utf8(script.native()) && fs::current_path() != "/";
  if (can_be_watched && !names_framework && !arguments.framework) {
    DiscoveryArguments plain = arguments.discovery;
    plain.command = {"python", script.string().starts_with('-') ? "." / script : script};
    Discovery discovery(plain, arguments.output);
    const std::optional<Finding> failure = discovery.run();
    if (!failure) return write_discovered(arguments, discovery, framework);
    if (interrupt_signal() != 0) return 128 + interrupt_signal();
    why_a_template = fmt::format(
        "It is a template, since `{}` did not show how it saves and resumes ({}). If the script needs "
        "arguments, use: ckptcheck init -- COMMAND\n",
        shell_line(plain.command), failure->code);
  }

  const fs::path beside = fs::proximate(script, fs::absolute(arguments.output).parent_path());
  const TrainerTemplate made = trainer_template(framework, beside.string(), source);
  write_file(arguments.output, made.text);
  Value report = json_envelope(name_of(Status::kPass));
  report["framework"] = framework;
  report["missing_flags"] = Value::list_of(made.missing_flags);
  std::string text =
      fmt::format("Wrote {} for {}.\n{}", printable(arguments.output), framework, why_a_template);
  if (!made.missing_flags.empty())
    text += fmt::format("It passes {}; change them to the script's own flags.\n", join(made.missing_flags));
  return finish(arguments, std::move(report),
                text + "Check `checkpoint`, `total` and `steps_per_epoch` in it, then: ");
}

}  // namespace

int init_command(const InitArguments& arguments) {
  require_new_file(arguments.output, "--output");
  return arguments.discovery.command.empty() ? from_a_script(arguments) : from_a_command(arguments);
}

}  // namespace ckptcheck
