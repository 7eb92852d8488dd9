#pragma once

#include <string_view>

#include "reference_impl/train/seams.h"

// Deliberate defects, each of which makes a real checkpoint bug happen by replacing a seam. catalogue.toml
// describes them. One that is about a feature does nothing in a run without that feature.
namespace ckptcheck::reference::faults {

Words names();

// Throws an Error for an unknown name.
Seams seams_with(std::string_view name);

struct Fault {
  std::string_view name;
  void (*inject)(Seams&);
};

using Faults = std::vector<Fault>;

Faults data_faults();
Faults file_faults();
Faults history_faults();
Faults optimizer_faults();
Faults preemption_faults();
Faults progress_faults();
Faults side_effect_faults();
Faults weight_faults();
Faults wrapper_faults();

// Changes the state file on its way in or out.
void on_load(Seams& seams, const std::function<void(Value& state)>& change);
void on_save(Seams& seams, const std::function<void(Value& state)>& change);

// Leaves a field of the state file, or one `part` of it, as a fresh run has it.
void not_restored(Seams& seams, const char* field, const char* part = nullptr);

void on_event(Seams& seams, Event event, const std::function<void(Training&)>& action);

std::int64_t whole(const Value& number);

// The tree with each key replaced.
Tree renamed(const Tree& tree, const std::function<std::string(std::string)>& rename);

}  // namespace ckptcheck::reference::faults
