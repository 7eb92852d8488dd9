#include "harness/cli/judge_command.h"

#include "harness/report/json_report.h"
#include "harness/report/style.h"
#include "harness/report/terminal.h"
#include "harness/suite/kept_case.h"

namespace ckptcheck {

int judge_command(const JudgeArguments& arguments) {
  const Rejudged again = judge_kept_case(arguments.folder);
  const Report report{again.suite, again.trainer_file, again.options.program, again.options.flags};
  if (arguments.json) {
    print_json(json_report(report));
  } else {
    const bool colour = wants_colour();
    print(verdict_line(again.suite.cases.front(), colour) + closing_text(report, colour));
  }
  return exit_code(again.suite.status);
}

}  // namespace ckptcheck
