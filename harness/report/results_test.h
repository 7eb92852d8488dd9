#pragma once

#include <gmock/gmock.h>

#include <deque>

#include "harness/suite/suite.h"

namespace ckptcheck {

// A suite whose results are written out, with no trainer.
class ResultsTest : public testing::Test {
 protected:
  static Finding finding(const std::string& code, std::optional<Component> component = std::nullopt,
                         std::optional<std::string> key = std::nullopt) {
    return {.code = code,
            .message = fmt::format("Saw {} in {}.", code, component ? name_of(*component) : "nothing"),
            .why = "It matters.",
            .remedy = fmt::format("Repair {}.", component ? name_of(*component) : "it"),
            .key = std::move(key),
            .component = component};
  }

  static Finding with_status(Status status, std::string code, std::string message) {
    return {.status = status, .code = std::move(code), .message = std::move(message), .remedy = "Set it up."};
  }

  static Finding no_option(const std::string& name) {
    return with_status(Status::kSkip, "skipped", fmt::format("The trainer file has no option \"{}\".", name));
  }

  // A case with a resume. The reference lasts until the next is added.
  CaseResult& add(const std::string& name, const Findings& findings = {}) {
    const Case& spec = specs.emplace_back(Case{.name = name,
                                               .family = name.substr(0, name.find('/')),
                                               .file = name.substr(0, name.find('@')) + ".toml",
                                               .runs = {{.name = "first"}, {.name = "second", .resume = 0}}});
    CaseResult& result = suite.cases.emplace_back(
        CaseResult{.spec = &spec, .name = name, .status = status_of(findings), .verdict = {findings}});
    if (result.status < Status::kPass) result.folder = fmt::format("/kept/{}", suite.cases.size());
    suite.status = std::min(suite.status, result.status);
    return result;
  }

  std::deque<Case> specs;
  SuiteResult suite;
};

}  // namespace ckptcheck
