#include "harness/cli/annotate.h"

#include <cstdio>
#include <cstdlib>

#include "harness/cli/suite_setup.h"
#include "harness/launch/process.h"
#include "harness/report/files/files.h"
#include "harness/report/json_report.h"

namespace ckptcheck {

int with_annotations(bool is_wanted, bool json, const std::function<int(Value&)>& command) {
  Value object;
  if (!is_wanted) return command(object);

  const auto print = [stream = json ? stderr : stdout](const std::string& text) {
    std::fflush(stdout);
    std::fputs(text.c_str(), stream);
    std::fflush(stream);
  };
  const char* workspace = std::getenv("GITHUB_WORKSPACE");
  const Repository repository{workspace != nullptr && *workspace != '\0' ? workspace : ".", built_in_cases()};
  // GitHub obeys a command in any line of output, so it is told not to until the annotations come.
  const std::string token = ProcessTree().mark;
  const auto annotate = [&](const Value& report) {
    print("::" + token + "::\n" + annotations(report, repository));
  };
  print("::stop-commands::" + token + "\n");
  try {
    const int code = command(object);
    annotate(object);
    return code;
  } catch (const std::exception& error) {
    annotate(json_error(error.what()));
    throw;
  }
}

}  // namespace ckptcheck
