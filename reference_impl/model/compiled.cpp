#include "reference_impl/model/compiled.h"

namespace ckptcheck::reference {

void Compiled::train(const Pass& pass, const std::function<void()>& update) {
  if (!recording_ || recorded_pass_ != &pass || recorded_revision_ != revision()) {
    recording_ = backend_.record([&] { Wrapper::train(pass, update); });
    recorded_pass_ = &pass;
    recorded_revision_ = revision();
    ++compilations_;
  }
  recording_->replay();
  ++replays_;
}

Value Compiled::own_members() const {
  Value own = Wrapper::own_members();
  own["compilations"] = compilations_;
  own["replays"] = replays_;
  own["recorded_operations"] = recording_ ? recording_->operations() : 0;
  return own;
}

Value Compiled::call(std::string_view name, const Value::List& arguments) {
  if (name != "reset") return Wrapper::call(name, arguments);
  if (!arguments.empty()) throw Error("Compiled.reset takes no arguments");
  const bool had_recording = recording_ != nullptr;
  recording_.reset();
  return had_recording;
}

}  // namespace ckptcheck::reference
