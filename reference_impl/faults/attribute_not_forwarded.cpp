#include "reference_impl/faults/faults.h"
#include "reference_impl/faults/wrapper.h"

namespace ckptcheck::reference::faults {
namespace {

// Forwards from a list written by hand, which the model has since outgrown.
struct ForwardsSome final : Compiled {
  using Compiled::Compiled;

  Value get(std::string_view name) const override {
    if (name == "head_shape" || name == "parameter_count")
      throw Error("Compiled has no attribute \"{}\"", name);
    return Compiled::get(name);
  }
};

// Keeps writes on itself, where reads find them, so only the model can tell.
struct KeepsWrites final : Compiled {
  using Compiled::Compiled;

  void set(std::string_view name, const Value& value) override { kept[name] = value; }
  Value get(std::string_view name) const override {
    const Value* value = kept.find(name);
    return value != nullptr ? *value : Compiled::get(name);
  }

  Value kept;
};

}  // namespace

void attribute_not_forwarded(Seams& seams) { compile_with<ForwardsSome>(seams); }
void write_not_forwarded(Seams& seams) { compile_with<KeepsWrites>(seams); }

}  // namespace ckptcheck::reference::faults
