#include "reference_impl/train/observer.h"

#include "harness/formats/safetensors.h"

namespace ckptcheck::reference {
namespace {

Tensor copy_of(const Floats& buffer, const Shape& shape) { return Tensor::from_floats(shape, buffer.read()); }

Value to_value(const RandomState& random) {
  return Value::Table{{"seed", random.seed}, {"counter", random.counter}};
}

}  // namespace

Value Observer::state() const {
  Value::Table weights;
  Value::Table optimizer;
  for (const Optimizer::Slot& slot : training_.optimizer.slots()) {
    const Shape& shape = slot.parameter->shape;
    weights.push_back({slot.name, fingerprint(live_tensor(slot.parameter->value, shape))});
    optimizer.push_back({"exp_avg/" + slot.name, fingerprint(live_tensor(slot.exp_avg, shape))});
    optimizer.push_back({"exp_avg_sq/" + slot.name, fingerprint(live_tensor(slot.exp_avg_sq, shape))});
    optimizer.push_back({"step/" + slot.name, slot.updates});
  }
  const Loader::Position& position = training_.loader.position();
  return Value::Table{
      {"step", Value::Table{{"step", training_.step}}},
      {"weights", weights},
      {"optimizer", optimizer},
      {"schedule", Value::Table{{"position", training_.schedule_position}}},
      {"rng", to_value(training_.random)},
      {"data",
       Value::Table{{"seed", position.seed}, {"epoch", position.epoch}, {"cursor", position.cursor}}}};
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

void Observer::stepped(const StepRecord& record, float loss) {
  const bool keep_values = !outputs_path_.empty() && losses_.empty();
  if (keep_values) outputs_["first_step/logits"] = copy_of(record.pass->logits, record.pass->logits_shape);
  losses_.push_back(loss);
  Value::Table gradients;
  for (const std::size_t index : record.updated) {
    const Optimizer::Slot& slot = training_.optimizer.slots()[index];
    const Parameter& parameter = *slot.parameter;
    if (keep_values) outputs_["first_step/grad/" + slot.name] = copy_of(parameter.gradient, parameter.shape);
    if (trace_.is_on())
      gradients.push_back({slot.name, fingerprint(live_tensor(parameter.gradient, parameter.shape))});
  }
  if (!trace_.is_on()) return;
  const Value inputs =
      Value::Table{{"rng", to_value(record.random)},
                   {"data", Value::Table{{"batch", hash_of(record.batch)}, {"task", record.task}}},
                   {"schedule", Value::Table{{"rate", record.rate}}}};
  trace_.write("step", {{"step", training_.step},
                        {"inputs", inputs},
                        {"loss", static_cast<double>(loss)},
                        {"gradients", gradients},
                        {"state", state()}});
}

void Observer::ended() {
  if (trace_.is_on()) trace_.write("end", {{"step", training_.step}, {"state", state()}});
  if (outputs_path_.empty()) return;
  evaluate("end");
  outputs_["losses"] = Tensor::from_floats({std::ssize(losses_)}, losses_);
  write_safetensors(outputs_, outputs_path_);
}

}  // namespace ckptcheck::reference
