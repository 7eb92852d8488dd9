#include "harness/suite/upgrade_case.h"

#include "harness/expect/expectations.h"

namespace ckptcheck {

Case upgrade_case(const fs::path& pin, const std::optional<fs::path>& rules) {
  CaseInputs inputs{{"pin", fs::canonical(pin)}};
  if (rules) inputs["rules"] = fs::canonical(*rules);
  const std::string text = fmt::format(
      "title = \"Today's code continues from the pinned checkpoint as the pinned code did\"\n\n"
      "[files]\npinned = \"pin\"\n{}\n[runs.today]\nresume = \"pinned\"\n\n"
      "[[expect]]\nrun = \"today\"\ncontinues = \"pinned\"\n{}",
      rules ? "migration = \"rules\"\n" : "", rules ? "rules = \"migration\"\n" : "");
  const std::string name = fmt::format("{}/pinned", kUpgradeFamily);
  return std::move(read_cases({name + ".toml", text, inputs, true}, name, {}, expectation_kinds()).front());
}

}  // namespace ckptcheck
