#include "reference_impl/train/attributes.h"

#include "harness/formats/json.h"

namespace ckptcheck::reference {

namespace {

// Empty if the wrapper did as the model does.
std::string problem_with(const std::function<bool()>& attempt, const char* otherwise) {
  try {
    return attempt() ? "" : otherwise;
  } catch (const Error& error) {
    return fmt::format("fails: {}", error.what());
  }
}

Value survey(Module& wrapper) {
  const std::shared_ptr<Module> model = wrapper.inner();
  if (!model) throw Error("the model is not wrapped");
  Value found;
  for (const std::string& name : model->attribute_names()) {
    if (name == "type_name") continue;  // the wrapper has its own
    found["reads"][name] = problem_with([&] { return wrapper.get(name) == model->get(name); },
                                        "gives another value than the model has");
  }
  for (const Field& write : Value::Table{{"dropout", 0.625}, {"tags", Value::List{"surveyed"}}}) {
    const Value before = model->get(write.key);
    const auto lands = [&] {
      wrapper.set(write.key, write.value);
      return model->get(write.key) == write.value;
    };
    found["writes"][write.key] = problem_with(lands, "stays on the wrapper");
    model->set(write.key, before);
  }
  return found;
}

}  // namespace

AttributeRequests::AttributeRequests(const fs::path& file, std::size_t tasks) {
  if (file.empty()) return;
  const Value json = read_json(file);
  for (const Node& item : Node(json, file.string()).items()) {
    Request request{
        .id = item.at("id").text(),
        .action = item.at("action").one_of({"get", "set", "call"}),
        .name = item.at("name").text(),
        .when = item.at("when").one_of({"start", "end"}),
        .task = static_cast<std::size_t>(item.at("task").integer(0, static_cast<std::int64_t>(tasks) - 1)),
        .on_model = item.at("on").one_of({"wrapper", "model"}) == "model"};
    if (request.action == "set") request.value = item.at("value").value();
    for (const Node& argument : item.items_at("args")) request.arguments.push_back(argument.value());
    requests_.push_back(std::move(request));
  }
}

void AttributeRequests::answer(std::string_view when, const Tasks& tasks, TraceWriter& trace) const {
  for (const Request& request : requests_) {
    if (request.when != when) continue;
    const auto module = request.on_model ? innermost(tasks[request.task]) : tasks[request.task];
    Field answer{"value", true};
    try {
      if (request.action == "get")
        answer.value = request.name == "*" ? survey(*module) : module->get(request.name);
      if (request.action == "set") module->set(request.name, request.value);
      if (request.action == "call") answer.value = module->call(request.name, request.arguments);
    } catch (const Error& error) {
      answer = {"error", error.what()};
    }
    trace.write("attribute", {{"id", request.id}, answer});
  }
}

}  // namespace ckptcheck::reference
