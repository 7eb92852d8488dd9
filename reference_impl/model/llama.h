#pragma once

#include <memory>

#include "reference_impl/model/module.h"
#include "reference_impl/model/trunk.h"

namespace ckptcheck::reference {

// The shared trunk with one task's head. docs/reference-trainer.md lists its members.
class Llama final : public Module {
 public:
  Llama(std::shared_ptr<Trunk> trunk, int task, double dropout, Initializer& initializer);

  Parameters parameters() const override;
  void infer(const Pass& pass) const override { forward(pass, 0); }
  void train(const Pass& pass, const std::function<void()>& update) override;
  Words attribute_names() const override;
  int revision() const override { return revision_; }

  Value get(std::string_view name) const override;
  void set(std::string_view name, const Value& value) override;
  Value call(std::string_view name, const Value::List& arguments) override;

  // Throws what set() would throw, and changes nothing.
  static void validate_write(const std::string& name, const Node& value);

 private:
  void forward(const Pass& pass, float dropout) const;
  Value attributes() const;

  std::shared_ptr<Trunk> trunk_;
  int task_;
  std::shared_ptr<Parameter> head_;
  double dropout_;
  Words tags_;
  Value written_ = Value::Table{};  // every write so far, which a checkpoint keeps
  int revision_ = 0;
};

}  // namespace ckptcheck::reference
