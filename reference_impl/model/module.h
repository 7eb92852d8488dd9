#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "harness/tree/value.h"
#include "reference_impl/model/parameter.h"
#include "reference_impl/model/pass.h"

namespace ckptcheck::reference {

// One task's model, or a wrapper around one.
class Module {
 public:
  virtual ~Module() = default;

  // As with PyTorch's modules, a wrapper's keys begin with the name of the member that holds the model.
  virtual Parameters parameters() const = 0;
  // What a wrapper holds; null for the model itself.
  virtual std::shared_ptr<Module> inner() const { return nullptr; }

  // The forward pass without dropout, on what the pass has staged.
  virtual void infer(const Pass& pass) const = 0;
  // The forward and backward passes, and then `update`, which may only run operations.
  virtual void train(const Pass& pass, const std::function<void()>& update) = 0;
  // Changes whenever train() would run other operations than before.
  virtual int revision() const = 0;

  // Attributes, properties and methods by name. An unknown name, a read-only one or a bad value throws an
  // Error.
  virtual Words attribute_names() const = 0;  // the model's, without a wrapper's own
  virtual Value get(std::string_view name) const = 0;
  virtual void set(std::string_view name, const Value& value) = 0;
  virtual Value call(std::string_view name, const Value::List& arguments) = 0;
};

}  // namespace ckptcheck::reference
