#include "harness/cli/init_command.h"

#include "harness/formats/file.h"
#include "harness/launch/command.h"
#include "harness/launch/template.h"
#include "harness/report/json_report.h"
#include "harness/report/style.h"

namespace ckptcheck {

int init_command(const InitArguments& arguments) {
  const bool names_framework = contains(framework_names(), arguments.script) && !fs::exists(arguments.script);
  const fs::path script = names_framework ? InitArguments{}.script : arguments.script;
  if (!fs::is_regular_file(script) && script != InitArguments{}.script) {
    throw Error("{}: no such script or framework; {}", script.string(),
                suggest(script.string(), framework_names()));
  }
  if (fs::exists(fs::symlink_status(arguments.output)))
    throw Error("{}: it exists, and was left as it is; pass --output another name", arguments.output);
  const std::string source = fs::is_regular_file(script) ? read_text(script) : "";
  const std::string framework =
      arguments.framework.value_or(names_framework ? arguments.script : guess_framework(source));
  const fs::path beside = fs::proximate(script, fs::absolute(arguments.output).parent_path());
  const TrainerTemplate made = trainer_template(framework, beside.string(), source);
  write_file(arguments.output, made.text);

  Value report = json_envelope(name_of(Status::kPass));
  report["file"] = arguments.output;
  report["framework"] = framework;
  report["missing_flags"] = Value::list_of(made.missing_flags);
  std::string text = fmt::format("Wrote {} for {}.\n", printable(arguments.output), framework);
  if (!made.missing_flags.empty())
    text += fmt::format("It passes {}; change them to the script's own flags.\n", join(made.missing_flags));
  text += fmt::format("Check `checkpoint`, `total` and `steps_per_epoch` in it, then: {}\n",
                      shell_line({"ckptcheck", "run", "--trainer", arguments.output}));
  arguments.json ? print_json(report) : print(text);
  return exit_code(Status::kPass);
}

}  // namespace ckptcheck
