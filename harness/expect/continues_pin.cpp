#include "harness/expect/expectations.h"
#include "harness/judge/upgrade/upgrade.h"
#include "harness/pin/pin.h"
#include "harness/run/hearing.h"

namespace ckptcheck::expect {

Check continues_pin(const Node& table, Scope& scope) {
  const Node name = table.at("continues");
  const RunId run = scope.run(table.at("run"));
  const RunId saver = scope.run(name);
  const std::shared_ptr<const Pin> pin = scope.spec(saver).stored.value().pin;
  RunSpec& spec = scope.spec(run);
  if (!pin) name.fail("a checkpoint alone does not show how to go on; name an unbroken run, or a pin");
  if (spec.resume != saver || spec.stored) table.at("run").fail("this run must resume that pin");
  if (spec.stop || spec.total || spec.load_only)
    table.at("run").fail(
        "this run must go to the pin's own end, so it can have no `stop`, `total` or `load_only`");
  if (const auto also = table.find("also")) also->fail("a pin lists its own state files");
  spec.continues_pin = true;

  Rules rules;
  if (const auto file = table.find("rules")) {
    const View view = scope.view(*file);
    if (view.kind != View::Kind::kFile) file->fail("must be the name of a rules file in [files]");
    rules = read_rules_file(view.file);
  }
  return [run, pinned = scope.pinned_resume(saver), pin, rules, stated = read_tolerance(table)](
             Evidence& evidence, Verdict& verdict) {
    const Upgrade upgrade{pin->baseline, rules, evidence.run(run).processor};
    Policy policy = policy_of(evidence.trainer(), stated);
    policy.upgrade = &upgrade;
    add_judgement(hear(evidence, Question::kUpgrades, evidence.chain(run), evidence.chain(pinned), policy),
                  verdict);
    if (!pin->inexactness.empty())
      verdict.notes.insert("The pinned code's own resume was not exact: " + pin->inexactness);
  };
}

}  // namespace ckptcheck::expect
