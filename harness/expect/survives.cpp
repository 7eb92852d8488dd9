#include "harness/expect/expectations.h"
#include "harness/sweep/examination.h"

namespace ckptcheck::expect {
namespace {

// Nothing could tell it the step of what a crash leaves.
void require_known_step(const TrainerFile& trainer) {
  if (!uses_placeholder(trainer.resume, "step") ||
      CheckpointPattern(trainer.checkpoint, trainer.metrics).is_numbered())
    return;
  throw Unproven(skipped("The resume must be told its {step}, and the checkpoint's name does not have it.",
                         "Have the script read the step from its checkpoint."));
}

}  // namespace

Check survives(const Node& table, Scope& scope) {
  static const std::map<std::string, Sweeper*> kSweepers{{"kill", sweep_kills},
                                                         {"power-loss", sweep_power_losses},
                                                         {"write-error", sweep_write_errors},
                                                         {"damage", sweep_damage}};
  const RunId id = scope.run(table.at("run"));
  const std::string kind = table.at("survives").one_of({"kill", "power-loss", "write-error", "damage"});
  RunSpec& spec = scope.spec(id);
  if (!spec.resume && kind != "kill")
    table.at("run").fail("this run has no earlier checkpoint, so only a kill can be tested; add `resume`");
  if (!spec.alterations.empty() || spec.block_save || spec.falls_back_to || spec.load_only)
    table.at("run").fail("the run must simply resume, train and save");
  scope.use_sweep(table.at("survives"));
  spec.recorded = kind != "damage";
  const auto stated = table.find("budget");
  const std::size_t budget = stated ? stated->integer(1) : SweepOptions::kDefaultBudget;
  return [id, kind, budget, told = table.flag_at("told")](Evidence& evidence, Verdict& verdict) {
    require_known_step(evidence.trainer());
    Examination save(evidence, id, told, verdict);
    const SweepOptions& options = evidence.setup().sweeps;
    Sweep sweep{.kind = kind,
                .old_step = save.saver().start,
                .new_step = save.saver().stop,
                .budget = options.budget.value_or(budget),
                .seed = options.seed};
    const crash::Recording& recording = save.replay().recording();
    for (const crash::Operation& each : recording.operations)
      sweep.operations.push_back(crash::describe(each, recording.root));
    kSweepers.at(kind)(save, std::move(sweep), verdict);
  };
}

}  // namespace ckptcheck::expect
