#include "reference_impl/model/llama.h"

namespace ckptcheck::reference {
namespace {

[[noreturn]] void fail_unknown(std::string_view kind, std::string_view name, const Words& known) {
  throw Error("Llama has no {} \"{}\"; {}", kind, name, suggest(name, known));
}

Words names_in(const Value& table) {
  Words names;
  for (const Field& field : *table.as<Value::Table>()) names.push_back(field.key);
  return names;
}

}  // namespace

Llama::Llama(std::shared_ptr<Trunk> trunk, int task, double dropout, Initializer& initializer)
    : trunk_(std::move(trunk)), task_(task), dropout_(dropout) {
  const ModelConfig& config = trunk_->config();
  head_ = config.tied && task == 0 ? trunk_->embedding() : initializer.matrix(config.vocab, config.width);
}

Parameters Llama::parameters() const {
  Parameters all = trunk_->parameters();
  all.push_back({task_ == 0 ? "lm_head.weight" : fmt::format("task_heads.{}.weight", task_), head_});
  return all;
}

void Llama::forward(const Pass& pass, float dropout) const {
  trunk_->forward(pass, dropout);
  trunk_->linear(pass, pass.normed, *head_, pass.logits);
  trunk_->backend().run(CrossEntropy{pass.logits.get(), pass.targets.get(), pass.target_weights.get(),
                                     pass.d_logits.get(), pass.row_losses.get(), pass.loss.get(), pass.rows,
                                     trunk_->config().vocab, pass.target_weights.get() + 1});
}

void Llama::train(const Pass& pass, const std::function<void()>& update) {
  const auto dropout = static_cast<float>(dropout_);
  forward(pass, dropout);
  trunk_->linear_backward(pass, pass.normed, *head_, pass.d_logits, pass.d_normed);
  if (head_ != trunk_->embedding()) {
    const Floats& gradient = trunk_->embedding()->gradient;
    trunk_->backend().run(Zero{gradient.get(), gradient.count()});
  }
  trunk_->backward(pass, dropout);
  trunk_->track_mean(pass);
  update();
}

Value Llama::attributes() const {
  const ModelConfig& config = trunk_->config();
  std::int64_t count = 0;
  for (const NamedParameter& each : trainable(parameters())) count += each.parameter->value.count();
  return Value::Table{{"type_name", "Llama"},
                      {"task", task_},
                      {"vocab_size", config.vocab},
                      {"hidden_size", config.width},
                      {"dropout", dropout_},
                      {"tags", Value::list_of(tags_)},
                      {"written", written_},
                      {"parameter_count", count},
                      {"head_shape", Value::list_of(head_->shape)},
                      {"tied", head_->value.get() == trunk_->embedding()->value.get()}};
}

Words Llama::attribute_names() const { return names_in(attributes()); }

Value Llama::get(std::string_view name) const {
  const Value all = attributes();
  const Value* value = all.find(name);
  if (value == nullptr) fail_unknown("attribute", name, names_in(all));
  return *value;
}

void Llama::validate_write(const std::string& name, const Node& value) {
  if (name == "dropout") {
    if (static_cast<float>(value.number(0, 1)) == 1) value.fail("must be below 1");
  } else if (name == "tags") {
    value.texts();
  } else {
    value.fail("the attribute is read-only");
  }
}

void Llama::set(std::string_view name, const Value& value) {
  get(name);
  const Node node(value, fmt::format("Llama.{}", name));
  validate_write(std::string(name), node);
  if (name == "dropout") {
    dropout_ = node.number();
    ++revision_;
  } else {
    tags_ = node.texts();
  }
  written_[name] = value;
}

Value Llama::call(std::string_view name, const Value::List& arguments) {
  const auto takes = [&](std::size_t count) {
    if (arguments.size() == count) return;
    throw Error("Llama.{} takes {}, not {}", name, counted(static_cast<int>(count), "argument"),
                arguments.size());
  };
  Value shapes;
  for (const auto& [key, parameter] : parameters()) shapes[key] = Value::list_of(parameter->shape);
  if (name == "num_layers") {
    takes(0);
    return trunk_->config().layers;
  }
  if (name == "parameter_names") {
    takes(0);
    return Value::list_of(names_in(shapes));
  }
  if (name == "parameter_shape") {
    takes(1);
    return *shapes.find(Node(arguments[0], "Llama.parameter_shape").one_of(names_in(shapes)));
  }
  fail_unknown("method", name, {"num_layers", "parameter_names", "parameter_shape"});
}

}  // namespace ckptcheck::reference
