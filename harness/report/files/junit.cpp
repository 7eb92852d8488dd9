#include <fmt/core.h>

#include <map>

#include "harness/report/files/digest.h"
#include "harness/report/files/files.h"
#include "harness/report/files/markup.h"

namespace ckptcheck {
namespace {

struct Test {
  std::string name, file;
  double seconds = 0;
  std::string element;  // "failure", "error" or "skipped"; empty for a pass
  std::string type, message, body;
};

// JUnit has nothing for INCONCLUSIVE, which must not show as green.
std::string element_for(const std::string& status) {
  return status == "PASS" ? "" : status == "FAIL" ? "failure" : status == "SKIP" ? "skipped" : "error";
}

Test test_of(const Value& result) {
  const std::string status = text_of(result, "status");
  const Value& seconds = field_of(result, "seconds");
  Test test{label_of(result), text_of(result, "file"), seconds.is_number() ? seconds.number() : 0,
            element_for(status)};
  Words lines{text_of(result, "title")};
  for (const Value& finding : items_of(result, "findings")) {
    if (test.type.empty()) {
      test.type = text_of(finding, "code");
      test.message = (status == "INCONCLUSIVE" ? "INCONCLUSIVE: " : "") + text_of(finding, "message");
    }
    lines.insert(lines.end(), {place_of(finding), text_of(finding, "message"), whereabouts(finding)});
    for (const auto& [label, text] : details_of(finding)) lines.push_back(fmt::format("{}: {}", label, text));
  }
  for (const std::string& limit : limits_of(result)) lines.push_back(limit);
  if (needs_attention(result) && result.find("rerun") != nullptr)
    lines.push_back("rerun: " + text_of(result, "rerun"));
  std::erase(lines, "");
  test.body = join(lines, "\n");
  return test;
}

Test test_of_fault(const Value& fault) {
  Test test{.name = text_of(fault, "name")};
  if (field_of(fault, "caught") == true) return test;
  test.element = fault.find("error") != nullptr ? "error" : "failure";
  test.type = "fault_not_caught";
  test.message = escape_of(fault);
  return test;
}

void set_totals(const Element& element, const std::vector<Test>& tests) {
  std::map<std::string, int> counts;
  double seconds = 0;
  for (const Test& test : tests) {
    ++counts[test.element];
    seconds += test.seconds;
  }
  element.set("tests", std::to_string(tests.size())).set("failures", counts["failure"]);
  element.set("errors", counts["error"]).set("skipped", counts["skipped"]).set("time", seconds);
}

}  // namespace

std::string junit_xml(const Value& report) {
  std::map<std::string, std::vector<Test>> suites;
  std::vector<Test> all;
  bool shows_trouble = false;
  const auto add = [&](const std::string& suite, const Test& test) {
    suites[suite].push_back(all.emplace_back(test));
    shows_trouble = shows_trouble || test.element == "failure" || test.element == "error";
  };
  for (const Value& result : items_of(report, "cases")) add(text_of(result, "family"), test_of(result));
  for (const Value& fault : items_of(report, "faults")) add("faults", test_of_fault(fault));
  // Such as a bad argument, or too few faults diagnosed.
  if (report.find("error") != nullptr || (needs_attention(report) && !shows_trouble)) {
    const std::string status = text_of(report, "status");
    add("ckptcheck",
        {.name = "run",
         .element = element_for(status),
         .type = status,
         .message = report.find("error") != nullptr ? text_of(report, "error") : faults_of(report)});
  }

  Document document;
  const Element root = document.add("testsuites").set("name", "ckptcheck");
  set_totals(root, all);
  for (const auto& [name, tests] : suites) {
    const Element suite = root.add("testsuite").set("name", name);
    set_totals(suite, tests);
    if (const std::string trainer = text_of(report, "trainer"); !trainer.empty())
      suite.add("properties").add("property").set("name", "trainer").set("value", trainer);
    for (const Test& test : tests) {
      const Element item =
          suite.add("testcase").set("name", test.name).set("classname", name).set("time", test.seconds);
      if (!test.file.empty()) item.set("file", test.file);
      if (test.element.empty()) {
        if (!test.body.empty()) item.add("system-out").text(test.body);
        continue;
      }
      const Element outcome = item.add(test.element.c_str()).set("message", test.message).text(test.body);
      if (test.element != "skipped") outcome.set("type", test.type);
    }
  }
  return document.as_xml();
}

}  // namespace ckptcheck
