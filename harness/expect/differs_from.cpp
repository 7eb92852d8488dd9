#include <algorithm>

#include "harness/compare/compare.h"
#include "harness/compare/component.h"
#include "harness/expect/expectations.h"

namespace ckptcheck::expect {

// Shows that a comparison elsewhere in the case could have failed.
Check differs_from(const Node& table, Scope& scope) {
  const auto bound = table.find("by_more_than");
  return
      [views = scope.views(table, "differs_from"),
       least = bound ? std::optional(bound->number(0)) : std::nullopt](Evidence& evidence, Verdict& verdict) {
        const auto& [view, other] = views;
        const Differences differences = compare(evidence.filled_tree(view), evidence.filled_tree(other));
        double largest = 0;
        bool values_differ = false;
        for (const Difference& each : differences) {
          largest = std::max(largest, each.largest);
          values_differ = values_differ || each.kind == Difference::Kind::kValues;
        }
        if (values_differ && (!least || largest > *least)) return;
        if (!values_differ && !differences.empty()) {
          throw Error("{} and {} differ in their layout, not in their values: {}", view.text, other.text,
                      summarise(differences));
        }
        verdict.findings.push_back(
            {.code = "too_similar",
             .message = values_differ ? fmt::format("{} differs from {} by {:.3g}, not by more than {}.",
                                                    view.text, other.text, largest, *least)
                                      : fmt::format("{} is the same as {}.", view.text, other.text),
             .why = "The case relies on these being different; otherwise its other checks could pass with "
                    "nothing loaded.",
             .remedy = "Check that the option or the edit which should set them apart takes effect.",
             .facts = Value::Table{{"largest_difference", largest}},
             .component = component_of_key(view.branch)});
      };
}

}  // namespace ckptcheck::expect
