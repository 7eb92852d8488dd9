#pragma once

#include <gmock/gmock.h>

#include "harness/expect/expectations.h"
#include "harness/suite/runner.h"
#include "testing/scratch.h"

namespace ckptcheck {

inline const char* const kRuns = "[runs.whole]\n[runs.first]\nstop = 7\n[runs.second]\nresume = 'first'\n";

// Runs cases on fixtures/trainers/counter.sh.
class Verdicts : public testing::Test {
 protected:
  // The status, and the first finding's code, step and component.
  std::string judge(const std::string& bugs, const std::string& text) {
    const std::string script =
        fmt::format("bash '{}' {{out}} {{total}}", source_path("fixtures/trainers/counter.sh").string());
    const std::string trainer = fmt::format(
        "train = \"{0} {1}\"\nresume = \"{0} {1} {{checkpoint}}\"\ncheckpoint = '{2}'\nmetrics = "
        "'{{out}}/metrics.jsonl'\n"
        "total = 12\nenv.BUGS = '{3}'\n{4}",
        script, stop, checkpoint, bugs, more);
    return judge_with(scratch.write("trainer.toml", trainer), text);
  }

  std::string judge_with(const fs::path& trainer, const std::string& text) {
    cases = read_case_file(scratch.write("case.toml", text), "test/case");
    ckptcheck::Setup setup{read_trainer_file(trainer), {"compile", "lr", "load_only"}, program_path("")};
    // The case's folder outlasts the workspace here, and so lies outside it.
    const fs::path folder = scratch / std::to_string(++runs);
    fs::create_directory(folder);
    setup.trainer.writable.push_back(folder);
    Workspace workspace(scratch.path(), setup);
    TrainerRuns source(setup, workspace);
    result = run_case(cases.at(0), setup, source, folder);
    std::string summary(name_of(result.status));
    if (result.verdict.findings.empty()) return summary;
    summary += " " + first().code;
    if (first().step) summary += fmt::format(" {}", *first().step);
    if (first().component) summary += fmt::format(" {}", name_of(*first().component));
    return summary;
  }

  std::string continues(const std::string& bugs, const std::string& extra = "") {
    return judge(bugs, kRuns + extra + "\n[[expect]]\nrun = 'second'\ncontinues = 'whole'\n");
  }
  std::string expecting(const std::string& expectation, const std::string& bugs = "",
                        const std::string& extra = "") {
    return judge(bugs, kRuns + extra + "\n[[expect]]\n" + expectation);
  }
  std::string on_reference(const std::string& extra, const std::string& expectation) {
    return judge_with(source_path("reference_impl/trainer.toml"),
                      kRuns + extra + "\n[[expect]]\n" + expectation);
  }
  const Finding& first() const { return result.verdict.findings.at(0); }

  Scratch scratch;
  std::string stop = "{stop}";
  std::string checkpoint = "{out}/last.json";
  std::string more;
  std::vector<Case> cases;
  CaseResult result;
  int runs = 0;
};

}  // namespace ckptcheck
