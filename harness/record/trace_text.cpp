#include "harness/record/trace_text.h"

#include "harness/formats/json.h"
#include "harness/record/writer.h"

namespace ckptcheck {
namespace {

Value table_of(const Tree& tree) {
  Value::Table table;
  for (const auto& [key, leaf] : tree) table.push_back({key, std::get<Value>(leaf)});
  return table;
}

Value table_of(const State& state) {
  Value::Table table;
  for (const auto& [component, tree] : state)
    table.push_back({std::string(name_of(component)), table_of(tree)});
  return table;
}

Value event_of(std::string_view kind, const Moment& moment) {
  Value event = Value::Table{{"event", kind}, {"state", table_of(moment.state)}};
  if (moment.step) event["step"] = *moment.step;
  return event;
}

Value event_of(const Step& step) {
  Value event = event_of("step", step.after);
  event["inputs"] = table_of(step.inputs);
  if (step.loss) event["loss"] = *step.loss;
  if (step.gradients) event["gradients"] = table_of(*step.gradients);
  for (const auto& [where, generators] : step.drew) event["drew"][where] = Value::list_of(generators);
  if (step.window_was_open) event["window_was_open"] = true;
  return event;
}

Value header_of(const Trace& trace) {
  Value header = Value::Table{{"event", "header"},
                              {"format", kTraceFormat},
                              {"version", kTraceVersion},
                              {"backend", trace.backend},
                              {"rank", trace.rank}};
  if (trace.ranks) header["ranks"] = *trace.ranks;
  if (trace.probe)
    header["probe"] =
        Value::Table{{"framework", trace.probe->framework}, {"versions", trace.probe->versions}};
  return header;
}

}  // namespace

std::string text_of(const Trace& trace) {
  std::string text;
  const auto write = [&](const Value& event) { text += to_json(event) + "\n"; };
  write(header_of(trace));
  if (trace.start) write(event_of("start", *trace.start));
  auto look = trace.looks.begin();
  for (std::size_t updates = 0; updates <= trace.steps.size(); ++updates) {
    for (; look != trace.looks.end() && look->updates <= updates; ++look)
      write(event_of("state", {.state = look->state}));
    if (updates < trace.steps.size()) write(event_of(trace.steps[updates]));
  }
  if (trace.end) write(event_of("end", *trace.end));
  return text;
}

}  // namespace ckptcheck
