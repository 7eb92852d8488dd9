#include <algorithm>

#include "reference_impl/faults/faults.h"

// Faults in the wrappers, and in how a save gets past them.
namespace ckptcheck::reference::faults {
namespace {

using Model = std::shared_ptr<Module>;

// Makes --compile use a subclass of Compiled.
template <typename Faulty>
void compile_with(Seams& seams) {
  seams.compile = [](Backend& backend, Model model) {
    return std::make_shared<Faulty>(backend, std::move(model));
  };
}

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

// Falls back to the plain model without a word, so a test of the compiled path tests nothing.
struct FallsBack final : Compiled {
  using Compiled::Compiled;

  void train(const Pass& pass, const std::function<void()>& update) override { inner()->train(pass, update); }
};

void prefix_leak(Seams& seams) {
  seams.unwrap = [](Model model) { return model; };
}

// The last save has code of its own, and only that unwraps.
void periodic_save_leaks_prefix(Seams& seams) {
  const auto periodic = std::make_shared<bool>(false);
  seams.callback = [periodic](Event event, Training& /*training*/) {
    *periodic = event == Event::kBeforePeriodicSave;
  };
  seams.unwrap = [periodic](const Model& model) { return *periodic ? model : innermost(model); };
}

void nested_prefix_leak(Seams& seams) {
  seams.unwrap = [](const Model& model) { return model->inner() ? model->inner() : model; };
}

// Cuts the compiled wrapper's prefix off by its length, which is right only if the model is compiled.
void prefix_strip_mangles(Seams& seams) {
  const auto compiled = std::make_shared<bool>(false);
  seams.compile = [compiled, compile = seams.compile](Backend& backend, Model model) {
    *compiled = true;
    return compile(backend, std::move(model));
  };
  seams.outgoing = [compiled](Checkpoint& checkpoint) {
    const std::string prefix = "original_model.";
    checkpoint.weights = renamed(checkpoint.weights, [&](const std::string& key) {
      const std::string full = *compiled ? prefix + key : key;
      return full.substr(std::min(prefix.size(), full.size()));
    });
  };
}

// Records the class of the object that it was handed.
void hides_type(Seams& seams) {
  const auto type = std::make_shared<Value>();
  seams.unwrap = [type](const Model& model) {
    *type = model->inner() ? model->get("type_name") : Value();
    return innermost(model);
  };
  seams.outgoing = [type](Checkpoint& checkpoint) {
    if (!type->is_null()) checkpoint.config["architectures"] = Value::List{*type};
  };
}

}  // namespace

Faults wrapper_faults() {
  return {{"wrapper-prefix-leak", prefix_leak},
          {"periodic-save-leaks-prefix", periodic_save_leaks_prefix},
          {"nested-wrapper-prefix-leak", nested_prefix_leak},
          {"prefix-strip-mangles", prefix_strip_mangles},
          {"wrapper-hides-type", hides_type},
          {"attribute-not-forwarded", compile_with<ForwardsSome>},
          {"wrapper-attr-not-delegated", compile_with<KeepsWrites>},
          {"wrapper-never-compiles", compile_with<FallsBack>}};
}

}  // namespace ckptcheck::reference::faults
