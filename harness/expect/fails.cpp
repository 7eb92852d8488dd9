#include "harness/expect/expectations.h"
#include "harness/expect/tree_findings.h"
#include "harness/launch/log.h"
#include "harness/run/run_checks.h"

namespace ckptcheck::expect {
namespace {

bool ends_mid_line(const fs::path& file) {
  const std::string text = fs::is_regular_file(file) ? read_text(file) : "";
  return text.find_first_not_of(" \t\r", text.rfind('\n') + 1) != std::string::npos;
}

}  // namespace

// `fails` wants an exit code other than 0 and the given texts in the log. `refuses` also wants no step made.
Check fails(const Node& table, Scope& scope) {
  const RunId id = scope.run(table.at("run"));
  const Node said = table.choose({"fails", "refuses"});
  const Words texts = said.value() == true ? Words{} : said.texts();
  if (said.value() != true && (texts.empty() || contains(texts, "")))
    said.fail("give true, or the text that the trainer must print");
  scope.spec(id).expected_to_fail = true;
  for (const std::string& text : texts) scope.spec(id).expected_texts.push_back(text);
  return [id, texts, before_any_step = said.key() == "refuses"](Evidence& evidence, Verdict& verdict) {
    const RunResult& run = evidence.run(id);
    const auto add = [&](const char* code, std::string message, const char* why, const char* remedy) {
      verdict.findings.push_back({.code = code,
                                  .message = std::move(message),
                                  .why = why,
                                  .remedy = remedy,
                                  .facts = facts_of(run),
                                  .component = Component::kOther});
    };
    const bool saved = run.checkpoint && run.steps() > 0;
    const bool trained = saved || (run.trace ? !run.trace->steps.empty() : !run.metrics.empty());
    if (before_any_step && (run.exit.succeeded() || trained)) {
      return add(
          "not_refused",
          fmt::format("Run \"{}\" {} what it should have refused.", run.name,
                      trained ? "trained on" : "accepted"),
          "Training goes on from bad state, and nobody is told.",
          "Verify a checksum of each file and every key and shape before loading, and exit with an error.");
    }
    if (run.exit.succeeded()) {
      return add("not_reported",
                 fmt::format("Run \"{}\" exited with code 0, although it should have failed.", run.name),
                 "A scheduler takes the run for a success.", "Let the error reach the exit code.");
    }
    for (const std::string& text : texts) {
      if (log_contains(run.log(), text, run.request.case_folder.string())) continue;
      if (is_overlong(run.log())) throw Unproven(unsearchable(run.log()));
      add("cause_not_named",
          fmt::format("Run \"{}\" {}, but did not say \"{}\".", run.name, run.exit.text(), text),
          "It may have failed for another reason, and a user would not know what to repair.",
          "Name the file and the cause in the error.");
    }
    const auto& metrics = evidence.trainer().metrics;
    const bool logged = metrics && !run.inherited.contains(*metrics);
    for (const fs::path& file : {run.trace_file(), logged ? run.written(*metrics) : fs::path()}) {
      if (!before_any_step || !ends_mid_line(file)) continue;
      throw Unproven(
          unobserved(fmt::format("Run \"{}\" died in the middle of a line of {}, which may be a step.",
                                 run.name, file.filename().string())));
    }
    // Silence means that no step was made only if this trainer would have reported one.
    const auto parent = run.spec().parent();
    const bool reports = parent ? evidence.run(*parent).trace || !evidence.run(*parent).metrics.empty()
                                : evidence.trainer().logs_losses();
    if (before_any_step && !run.trace && !reports) {
      throw Unproven(
          unobserved(fmt::format("Run \"{}\" {}, but with no trace and no metrics it may have trained first.",
                                 run.name, run.exit.text())));
    }
  };
}

}  // namespace ckptcheck::expect
