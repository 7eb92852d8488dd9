#include "harness/expect/expectations.h"
#include "harness/expect/tree_findings.h"

namespace ckptcheck::expect {

Check rejects(const Node& table, Scope& scope) {
  const RunId id = scope.run(table.at("run"));
  Words requests;
  for (const Value& request : scope.spec(id).attribute_requests)
    requests.push_back(*request.find("id")->as<std::string>());
  const Node wanted = table.at("rejects");
  wanted.allow(requests);
  std::map<std::string, std::string> texts;
  for (const Node& each : wanted.fields()) {
    texts[each.key()] = each.text();
    scope.spec(id).expected_rejections.insert(each.key());
  }
  if (texts.empty()) wanted.fail("is empty, so it would check nothing");
  return [id, texts](Evidence& evidence, Verdict& verdict) {
    const RunResult& run = evidence.run(id);
    for (const auto& [request, text] : texts) {
      const auto answer = trace_of(run).answers.find(request);
      if (answer == trace_of(run).answers.end()) continue;  // a finding of the run itself
      const auto& [value, error] = answer->second;
      if (error && error->find(text) != std::string::npos) continue;
      verdict.findings.push_back(
          {.code = "not_rejected",
           .message = fmt::format("Run \"{}\" answered \"{}\" with {}, not with an error that says \"{}\".",
                                  run.name, request,
                                  error ? "the error " + Value(*error).show() : value.show(), text),
           .why = "A misspelt or misplaced name would go unnoticed.",
           .remedy = "Raise an error for a name that neither the wrapper nor the model has.",
           .key = request,
           .component = Component::kOther});
    }
  };
}

}  // namespace ckptcheck::expect
