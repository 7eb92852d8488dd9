#pragma once

#include <map>
#include <string>

#include "harness/tree/node.h"

namespace ckptcheck {

// How a checkpoint's keys met a model's in one load.
struct LoadReport {
  Words target_keys;  // all of the model's
  Words loaded;
  Words missing;
  Words unexpected;
  std::map<std::string, std::string> aliases;  // a key that was not loaded by name, and the key tied to it
};

// Whether a tensor's name is one of a load's keys. Either may have a prefix that the other lacks, such as a
// wrapper's or the "Decoder2:" of a second model.
bool is_among(std::string_view name, const Words& keys);

Value::Table fields_of(const LoadReport& report);

// Reads the fields of `report` that are present. A loaded or missing key must be one of `target_keys`.
LoadReport read_load_report(const Node& report, Words target_keys);

}  // namespace ckptcheck
