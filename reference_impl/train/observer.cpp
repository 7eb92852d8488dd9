#include "reference_impl/train/observer.h"

#include <algorithm>

#include "harness/formats/safetensors.h"
#include "reference_impl/train/progress.h"

namespace ckptcheck::reference {
namespace {

Tensor copy_of(const Floats& buffer, const Shape& shape) { return Tensor::from_floats(shape, buffer.read()); }

Value fingerprints(const Shadows& shadows) {
  Value::Table table;
  for (const Shadow& each : shadows)
    table.push_back({each.name, fingerprint(live_tensor(each.values, each.shape))});
  return table;
}

Value optimizer_state(const Optimizer& optimizer) {
  Value::Table table;
  for (const Optimizer::Slot& slot : optimizer.slots()) {
    const Shape& shape = slot.parameter->shape;
    table.push_back({"exp_avg/" + slot.name, fingerprint(live_tensor(slot.exp_avg, shape))});
    table.push_back({"exp_avg_sq/" + slot.name, fingerprint(live_tensor(slot.exp_avg_sq, shape))});
    table.push_back({"step/" + slot.name, slot.updates});
  }
  return table;
}

}  // namespace

Value Observer::state() const {
  const Settings& settings = training_.settings;
  const Optimizer& optimizer = training_.optimizer;
  Value state = progress_of(training_);
  for (Field& field : *state.as<Value::Table>()) {
    if (field.key == "best") field = {"other", Value::Table{field}};
  }
  state["step"]["step"] = training_.step;
  Tasks models = training_.tasks;
  for (auto& model : models) model = innermost(model);
  for (const auto& [name, parameter] : distinct(parameters_of(models))) {
    const bool has_slot =
        std::any_of(optimizer.slots().begin(), optimizer.slots().end(),
                    [&name = name](const Optimizer::Slot& slot) { return slot.name == name; });
    state[has_slot ? "weights" : "buffers"][name] = fingerprint(live_tensor(*parameter));
  }
  if (!optimizer.masters.empty()) state["weights"]["master"] = fingerprints(optimizer.masters);
  state["optimizer"] = optimizer_state(optimizer);
  if (settings.embedding_lr_factor != 1 || settings.norm_decay_factor != 1) {
    for (const Optimizer::Group& group : optimizer.groups) {
      state["optimizer"]["groups"][group.name] =
          Value::Table{{"lr_factor", group.lr_factor}, {"weight_decay", group.weight_decay}};
    }
  }
  if (training_.ema.is_used()) state["ema"]["weights"] = fingerprints(training_.ema.weights);
  if (settings.accumulate > 1) state["gradients"] = fingerprints(training_.accumulation.pending);
  return state;
}

void Observer::evaluate(const std::string& moment) {
  if (outputs_path_.empty()) return;
  for (int task = 0; task < std::ssize(training_.tasks); ++task) {
    const Pass& pass = training_.evaluate(task);
    const std::string prefix = task == 0 ? moment : fmt::format("{}/task{}", moment, task);
    outputs_[prefix + "/logits"] = copy_of(pass.logits, pass.logits_shape);
    outputs_[prefix + "/loss"] = copy_of(pass.loss, {});
  }
}

void Observer::before_load() { evaluate("fresh"); }

void Observer::loaded(const LoadReport& report) { trace_.write("load", fields_of(report)); }

void Observer::started() {
  evaluate("start");
  if (trace_.is_on()) trace_.write("start", {{"step", training_.step}, {"state", state()}});
}

void Observer::keep_outputs(const StepRecord& record, float loss) {
  if (outputs_path_.empty()) return;
  losses_.push_back(loss);
  if (losses_.size() > 1) return;
  outputs_["first_step/logits"] = copy_of(record.pass->logits, record.pass->logits_shape);
  for (const std::size_t index : record.trained) {
    const Optimizer::Slot& slot = training_.optimizer.slots()[index];
    outputs_["first_step/grad/" + slot.name] = copy_of(slot.parameter->gradient, slot.parameter->shape);
  }
}

void Observer::stepped(const StepRecord& record, float loss) {
  if (!trace_.is_on()) return;
  Value::Table gradients;
  for (const std::size_t index : record.trained) {
    const Optimizer::Slot& slot = training_.optimizer.slots()[index];
    gradients.push_back(
        {slot.name, fingerprint(live_tensor(slot.parameter->gradient, slot.parameter->shape))});
  }
  Value data = Value::Table{{"batch", hash_of(record.batch)}, {"task", record.task}};
  Words samples;
  for (const std::int64_t index : record.batch.samples) samples.push_back(std::to_string(index));
  if (!samples.empty()) data["samples"] = join(samples);
  const Value inputs = Value::Table{
      {"rng", to_value(record.rng)}, {"data", data}, {"schedule", Value::Table{{"rate", record.lr}}}};
  trace_.write("step", {{"step", training_.step},
                        {"inputs", inputs},
                        {"loss", static_cast<double>(loss)},
                        {"gradients", gradients},
                        {"state", state()}});
}

void Observer::saved() {
  if (trace_.is_on()) trace_.write("state", {{"state", state()}});
}

void Observer::ended() {
  if (trace_.is_on()) trace_.write("end", {{"step", training_.step}, {"state", state()}});
  if (outputs_path_.empty()) return;
  evaluate("end");
  outputs_["losses"] = Tensor::from_floats({std::ssize(losses_)}, losses_);
  write_safetensors(outputs_, outputs_path_);
}

}  // namespace ckptcheck::reference
