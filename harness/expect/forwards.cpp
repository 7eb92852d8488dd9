#include "harness/expect/expectations.h"
#include "harness/expect/tree_findings.h"

namespace ckptcheck::expect {

// Reading the name "*" asks a trainer to try every name of the model through its wrapper: docs/formats.md.
Check forwards(const Node& table, Scope& scope) {
  const RunId id = scope.run(table.at("run"));
  const std::string kind = table.at("forwards").one_of({"reads", "writes"});
  if (RunSpec& run = scope.spec(id); run.expected_rejections.insert("*").second) {
    run.attribute_requests.emplace_back(Value::Table{
        {"id", "*"}, {"action", "get"}, {"name", "*"}, {"on", "wrapper"}, {"task", 0}, {"when", "end"}});
  }
  return [id, kind](Evidence& evidence, Verdict& verdict) {
    const RunResult& run = evidence.run(id);
    const auto answer = trace_of(run).answers.find("*");
    if (answer == trace_of(run).answers.end()) return;  // a finding of the run itself
    if (const auto& error = answer->second.error) {
      throw Unproven(skipped(fmt::format("Run \"{}\" has no wrapper to examine ({}).", run.name, *error),
                             "A compiled function or model.compile() needs none."));
    }
    Differences problems;
    const std::vector<Node> names = Node(answer->second.value, run.trace_file().string()).fields_at(kind);
    for (const Node& name : names) {
      if (!name.text().empty()) problems.push_back({Difference::Kind::kValues, name.key(), name.text()});
    }
    if (names.empty()) throw Unproven(unobserved(fmt::format("Run \"{}\" tried no {}.", run.name, kind)));
    if (problems.empty()) return;
    verdict.findings.push_back(
        {.code = "attribute_failed",
         .message = fmt::format("In run \"{}\", {} {}.", run.name, kind == "reads" ? "reading" : "writing",
                                summarise(problems)),
         .why = kind == "reads"
                    ? "Code that works on the plain model breaks when the model is wrapped."
                    : "The model trains and is saved without a setting that was made through its wrapper.",
         .remedy = fmt::format("Forward every name that is not the wrapper's own to the model, in {}.",
                               kind == "reads" ? "__getattr__" : "__setattr__"),
         .facts = facts_of(problems),
         .key = problems.front().key,
         .component = Component::kOther});
  };
}

}  // namespace ckptcheck::expect
