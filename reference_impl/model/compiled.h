#pragma once

#include <memory>

#include "reference_impl/model/module.h"

namespace ckptcheck::reference {

// Records the operations of a training step once and replays them. It records again when the batch's shape or
// the model's revision changes. Names that are not its own go to the model.
class Compiled : public Module {
 public:
  Compiled(Backend& backend, std::shared_ptr<Module> model)
      : backend_(backend), original_model_(std::move(model)) {}

  Parameters parameters() const override;
  std::shared_ptr<Module> inner() const override { return original_model_; }
  void infer(const Pass& pass) const override { original_model_->infer(pass); }
  void train(const Pass& pass, const std::function<void()>& update) override;
  Words attribute_names() const override { return original_model_->attribute_names(); }
  int revision() const override { return original_model_->revision(); }

  Value get(std::string_view name) const override;
  void set(std::string_view name, const Value& value) override;
  Value call(std::string_view name, const Value::List& arguments) override;

 private:
  Value own_members() const;

  Backend& backend_;
  std::shared_ptr<Module> original_model_;
  std::unique_ptr<Recording> recording_;
  const Pass* recorded_pass_ = nullptr;
  int recorded_revision_ = 0;
  std::int64_t compilations_ = 0;
  std::int64_t replays_ = 0;
};

}  // namespace ckptcheck::reference
