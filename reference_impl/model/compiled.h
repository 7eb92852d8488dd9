#pragma once

#include "reference_impl/model/wrapper.h"

namespace ckptcheck::reference {

// Records the operations of a training step once and replays them. It records again when the batch's shape or
// the model's revision changes.
class Compiled : public Wrapper {
 public:
  Compiled(Backend& backend, std::shared_ptr<Module> model)
      : Wrapper("Compiled", "original_model", std::move(model)), backend_(backend) {}

  void train(const Pass& pass, const std::function<void()>& update) override;
  Value call(std::string_view name, const Value::List& arguments) override;

 private:
  Value own_members() const override;

  Backend& backend_;
  std::unique_ptr<Recording> recording_;
  const Pass* recorded_pass_ = nullptr;
  int recorded_revision_ = 0;
  std::int64_t compilations_ = 0;
  std::int64_t replays_ = 0;
};

}  // namespace ckptcheck::reference
