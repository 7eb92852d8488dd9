#include "harness/launch/catalogue.h"

#include "harness/formats/toml.h"

namespace ckptcheck {
namespace {

fs::path path_in(const Node& name) {
  const fs::path file = name.place().file;
  const fs::path path = fs::canonical(file).parent_path() / name.text();
  if (!fs::exists(path))
    name.fail(
        fmt::format("{} does not exist; paths are relative to {}", path.string(), file.filename().string()));
  return fs::canonical(path);
}

ListedFault read_fault(const Node& entry) {
  const bool is_table = entry.value().as<Value::Table>() != nullptr;
  if (is_table) entry.allow({"component", "fate", "rules", "symptom", "cause", "fix", "case", "report"});
  ListedFault fault{entry.key(),
                    *component_named((is_table ? entry.at("component") : entry).one_of(component_names()))};
  if (const auto rules = is_table ? entry.find("rules") : std::nullopt) {
    rules->allow({"correct", "faulty"});
    fault.rules = {path_in(rules->at("correct")), path_in(rules->at("faulty"))};
  }
  if (const auto fate = is_table ? entry.find("fate") : std::nullopt)
    fault.fate = fate->one_of(
        {"never_saved", "never_loaded", "overwritten", "loaded_into_a_copy", "set_by_the_resume"});
  return fault;
}

std::vector<ListedFault> read_faults(const Node& table) {
  std::vector<ListedFault> faults;
  for (const Node& entry : table.fields()) faults.push_back(read_fault(entry));
  return faults;
}

}  // namespace

std::vector<ListedFault> read_catalogue(const Node& faults) {
  if (faults.value().as<std::string>() == nullptr) return read_faults(faults);
  const fs::path path = path_in(faults);
  const Value value = read_toml(path);
  const Node root(value, path.string());
  check_file_version(root);
  root.allow({"version", "faults"});
  return read_faults(root.at("faults"));
}

}  // namespace ckptcheck
