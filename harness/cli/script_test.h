#pragma once

#include "harness/cli/shell_test.h"

namespace ckptcheck {

// Runs `case.toml`, a plain restart, on fixtures/trainers/counter.sh inside a script of the test's own.
class ScriptTest : public ShellTest {
 protected:
  static constexpr const char* kRuns =
      "[runs.whole]\n[runs.first]\nstop = 5\n[runs.second]\nresume = 'first'\n";
  static constexpr const char* kTrainer =
      "train = 'bash script.sh {out} {total} {stop}'\nresume = 'bash script.sh {out} {total} {stop} "
      "{checkpoint}'\n"
      "checkpoint = '{out}/last.json'\nmetrics = '{out}/metrics.jsonl'\ntotal = 12\n";

  ScriptTest() {
    fs::copy_file(source_path("fixtures/trainers/counter.sh"), scratch / "counter.sh");
    // The scripts tell the tests what they do through files beside them.
    scratch.write("t.toml", kTrainer + std::string("writable = '.'\n"));
    expect("continues = 'whole'");
    script("train");
  }

  void expect(const std::string& of_second) {
    scratch.write("case.toml", fmt::format("{}[[expect]]\nrun = 'second'\n{}\n", kRuns, of_second));
  }

  // The lines may use `train`, `resumed` and `$metrics`. The script adds its process to the file `pids`.
  void script(const std::string& lines) {
    scratch.write("script.sh",
                  "arguments=(\"$@\") metrics=$1/metrics.jsonl\necho $$ >>pids\ntrain() { ./counter.sh "
                  "\"${arguments[@]}\"; }\n"
                  "resumed() { [[ -n ${arguments[3]} ]]; }\n" +
                      lines);
  }

  // The status, and the first finding's code.
  std::string verdict() const {
    const std::string status = json("cases/0/status");
    return status == "PASS" ? status : status + " " + json("cases/0/findings/0/code");
  }
  std::string message() const { return json("cases/0/findings/0/message"); }
  std::string errors() const { return read_file(scratch / "errors"); }

  const std::string run = "ckptcheck run case.toml --trainer t.toml --json";
};

}  // namespace ckptcheck
