#pragma once

#include <memory>

#include "reference_impl/model/module.h"

namespace ckptcheck::reference {

// Holds a module under a member's name, which starts its keys. Names that are not its own go to that module.
class Wrapper : public Module {
 public:
  Parameters parameters() const override;
  std::shared_ptr<Module> inner() const override { return held_; }
  void infer(const Pass& pass) const override { held_->infer(pass); }
  void train(const Pass& pass, const std::function<void()>& update) override { held_->train(pass, update); }
  Words attribute_names() const override { return held_->attribute_names(); }
  int revision() const override { return held_->revision(); }

  Value get(std::string_view name) const override;
  void set(std::string_view name, const Value& value) override;
  Value call(std::string_view name, const Value::List& arguments) override {
    return held_->call(name, arguments);
  }

 protected:
  Wrapper(std::string type_name, std::string member, std::shared_ptr<Module> held)
      : type_name_(std::move(type_name)), member_(std::move(member)), held_(std::move(held)) {}

  // These are read-only.
  virtual Value own_members() const;

 private:
  std::string type_name_;
  std::string member_;
  std::shared_ptr<Module> held_;
};

}  // namespace ckptcheck::reference
