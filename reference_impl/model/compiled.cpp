#include "reference_impl/model/compiled.h"

namespace ckptcheck::reference {

Parameters Compiled::parameters() const {
  Parameters all = original_model_->parameters();
  for (NamedParameter& each : all) each.name.insert(0, "original_model.");
  return all;
}

void Compiled::train(const Pass& pass, const std::function<void()>& update) {
  if (!recording_ || recorded_pass_ != &pass || recorded_revision_ != revision()) {
    recording_ = backend_.record([&] { original_model_->train(pass, update); });
    recorded_pass_ = &pass;
    recorded_revision_ = revision();
    ++compilations_;
  }
  recording_->replay();
  ++replays_;
}

Value Compiled::own_members() const {
  return Value::Table{{"type_name", "Compiled"},
                      {"original_model", original_model_->get("type_name")},
                      {"compilations", compilations_},
                      {"replays", replays_},
                      {"recorded_operations", recording_ ? recording_->operations() : 0}};
}

Value Compiled::get(std::string_view name) const {
  const Value own = own_members();
  const Value* value = own.find(name);
  return value != nullptr ? *value : original_model_->get(name);
}

void Compiled::set(std::string_view name, const Value& value) {
  if (own_members().find(name) != nullptr) throw Error("Compiled.{}: the attribute is read-only", name);
  original_model_->set(name, value);
}

Value Compiled::call(std::string_view name, const Value::List& arguments) {
  if (name != "reset") return original_model_->call(name, arguments);
  if (!arguments.empty()) throw Error("Compiled.reset takes no arguments");
  const bool had_recording = recording_ != nullptr;
  recording_.reset();
  return had_recording;
}

}  // namespace ckptcheck::reference
