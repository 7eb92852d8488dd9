#include "reference_impl/faults/faults.h"

namespace ckptcheck::reference::faults {
namespace {

Faults all_faults() {
  Faults all;
  for (const Faults& some :
       {progress_faults(), optimizer_faults(), data_faults(), weight_faults(), wrapper_faults(),
        side_effect_faults(), file_faults(), preemption_faults(), history_faults()}) {
    all.insert(all.end(), some.begin(), some.end());
  }
  return all;
}

}  // namespace

Words names() {
  Words all;
  for (const Fault& fault : all_faults()) all.emplace_back(fault.name);
  return all;
}

Seams seams_with(std::string_view name) {
  for (const Fault& fault : all_faults()) {
    if (fault.name != name) continue;
    Seams seams;
    fault.inject(seams);
    return seams;
  }
  throw Error("unknown fault \"{}\"; {}", name, suggest(name, names()));
}

void on_load(Seams& seams, const std::function<void(Value&)>& change) {
  seams.incoming = [change](Incoming& incoming, const Checkpoint& /*fresh*/) {
    if (!incoming.checkpoint.state.is_null()) change(incoming.checkpoint.state);
  };
}

void on_save(Seams& seams, const std::function<void(Value&)>& change) {
  seams.outgoing = [change](Checkpoint& checkpoint) { change(checkpoint.state); };
}

void not_restored(Seams& seams, const char* field, const char* part) {
  seams.incoming = [field, part](Incoming& incoming, const Checkpoint& fresh) {
    const Value* initial = fresh.state.find(field);
    if (initial != nullptr && part != nullptr) initial = initial->find(part);
    if (initial == nullptr) return;
    Value& loaded = incoming.checkpoint.state[field];
    (part != nullptr ? loaded[part] : loaded) = *initial;
  };
}

void on_event(Seams& seams, Event event, const std::function<void(Training&)>& action) {
  seams.callback = [event, action, before = seams.callback](Event now, Training& training) {
    before(now, training);
    if (now == event) action(training);
  };
}

std::int64_t whole(const Value& number) { return Node(number, kStateFile).integer(); }

Tree renamed(const Tree& tree, const std::function<std::string(std::string)>& rename) {
  Tree result;
  for (const auto& [key, leaf] : tree) result.emplace(rename(key), leaf);
  return result;
}

}  // namespace ckptcheck::reference::faults
