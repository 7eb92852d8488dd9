#include "harness/pin/pin.h"

#include <algorithm>

#include "harness/formats/disk.h"
#include "harness/formats/hash.h"
#include "harness/formats/json.h"
#include "harness/formats/open.h"

namespace ckptcheck {
namespace {

constexpr std::string_view kFormat = "ckptcheck-pin";
constexpr std::int64_t kVersion = 1;
constexpr std::int64_t kMostSteps = 1'000'000'000;

// In the order of PinnedEntry::Kind.
const Words& entry_kinds() {
  static const Words kKinds{"file", "link", "folder"};
  return kKinds;
}

std::string inner_path(const Node& node) {
  const fs::path path = fs::path(node.text()).lexically_normal();
  if (path.empty() || path.is_absolute() || *path.begin() == "..") node.fail("leads out of the pin");
  return path;
}

template <typename Visit>
void if_present(const Node& table, std::string_view key, const Visit& visit) {
  if (const auto node = table.find(key)) visit(*node);
}

Value to_value(const PinnedRun& run) {
  Value::List entries, losses;
  for (const PinnedEntry& each : run.entries) {
    Value& entry = entries.emplace_back(
        Value::Table{{entry_kinds().at(static_cast<std::size_t>(each.kind)), each.path}});
    if (each.kind != PinnedEntry::Kind::kFolder)
      entry[each.kind == PinnedEntry::Kind::kFile ? "xxh3" : "to"] = each.content;
  }
  for (const LoggedLoss& each : run.losses)
    losses.emplace_back(Value::Table{{"step", each.step}, {"loss", each.loss}});
  Value value = Value::Table{{"entries", entries},
                             {"traces", Value::list_of(run.traces)},
                             {"losses", losses},
                             {"rewrote_log", run.rewrote_log}};
  if (run.last_save) value["last_save"] = *run.last_save;
  if (run.named_step) value["named_step"] = *run.named_step;
  if (run.counted_steps) value["counted_steps"] = *run.counted_steps;
  return value;
}

void read_run(const Node& table, PinnedRun& run) {
  for (const Node& item : table.at("entries").items()) {
    const Node path = item.choose(entry_kinds());
    const auto kind =
        static_cast<PinnedEntry::Kind>(std::ranges::find(entry_kinds(), path.key()) - entry_kinds().begin());
    run.entries.push_back({kind, inner_path(path),
                           kind == PinnedEntry::Kind::kFolder
                               ? ""
                               : item.at(kind == PinnedEntry::Kind::kFile ? "xxh3" : "to").text()});
  }
  run.traces = table.at("traces").texts();
  for (const Node& row : table.at("losses").items())
    run.losses.push_back({row.at("step").integer(0), read_loss(row.at("loss"))});
  run.rewrote_log = table.flag_at("rewrote_log");
  if_present(table, "last_save", [&](const Node& node) { run.last_save = inner_path(node); });
  if_present(table, "named_step", [&](const Node& node) { run.named_step = node.integer(0); });
  if_present(table, "counted_steps", [&](const Node& node) { run.counted_steps = node.integer(0); });
}

Value to_value(const Baseline& baseline) {
  Value::List losses, variables, inexact;
  Value::Table noise;
  for (const auto& [step, gap] : baseline.loss_noise)
    losses.emplace_back(Value::Table{{"step", step}, {"gap", gap}});
  for (const auto& [key, gap] : baseline.noise) noise.push_back({key, gap});
  for (const RestoredVariable& each : baseline.variables) {
    variables.emplace_back(
        Value::Table{{"path", each.path}, {"value", each.value}, {"fresh", each.fresh}, {"key", each.key}});
  }
  for (const Component each : baseline.inexact) inexact.emplace_back(name_of(each));
  return Value::Table{{"state_files", Value::list_of(baseline.state_files)},
                      {"unstable", Value::list_of(baseline.unstable)},
                      {"loss_noise", losses},
                      {"noise", noise},
                      {"variables", variables},
                      {"inexact", inexact},
                      {"precision", baseline.precision},
                      {"processor", baseline.processor}};
}

Baseline read_baseline(const Node& table) {
  Baseline baseline{.precision = table.at("precision").text(), .processor = table.at("processor").text()};
  for (const Node& path : table.at("state_files").items()) baseline.state_files.insert(inner_path(path));
  for (const std::string& label : table.at("unstable").texts()) baseline.unstable.insert(label);
  for (const Node& row : table.at("loss_noise").items())
    baseline.loss_noise[row.at("step").integer(0)] = read_loss(row.at("gap"));
  for (const Node& gap : table.at("noise").fields()) baseline.noise[gap.key()] = gap.number(0);
  for (const Node& each : table.at("variables").items()) {
    baseline.variables.push_back(
        {each.at("path").text(), each.at("value").text(), each.at("fresh").text(), each.at("key").text()});
  }
  for (const Node& name : table.at("inexact").items())
    baseline.inexact.insert(component_named(name.one_of(component_names())).value());
  return baseline;
}

void require_files(const Pin& pin, const PinnedRun& run) {
  for (const PinnedEntry& entry : run.entries) {
    if (entry.kind == PinnedEntry::Kind::kFile) pin.read(run.file(entry), entry.content);
  }
  for (std::size_t rank = 0; rank < run.traces.size(); ++rank) pin.read(run.trace(rank), run.traces[rank]);
}

}  // namespace

std::string hash_of_text(std::string_view bytes) {
  Hasher hasher;
  hasher.add(std::as_bytes(std::span(bytes)));
  return hasher.hex();
}

std::string Pin::read(const fs::path& file, const std::string& hash) const {
  const fs::path path = folder / file;
  if (!fs::is_regular_file(path))
    throw Error(
        "{}: is missing, so the pin is not whole; check that no ignore rule kept it out of your repository",
        path.string());
  require_size_within(path, kLargestPin, "a file of a pin");
  std::string bytes = read_file(path);
  if (hash_of_text(bytes) == hash) return bytes;
  require_content(Region::of_file(path));
  throw Error(
      "{}: has changed since it was pinned, perhaps only in its line endings; restore it, or pin again",
      path.string());
}

bool is_pin(const fs::path& folder) {
  std::error_code absent;
  return fs::exists(folder / kPinManifest, absent);
}

Pin read_pin(const fs::path& folder) {
  const fs::path file = folder / kPinManifest;
  if (!is_pin(folder))
    throw Error("{}: is no pin, since it has no {}; `ckptcheck pin` makes one", folder.string(),
                kPinManifest);
  const Value document = read_json(file);
  const Node root(document, file.string());
  root.at("format").one_of({std::string(kFormat)});
  if (const Node version = root.at("version"); version.integer() != kVersion)
    version.fail(fmt::format("this release reads pins of version {}, not {}", kVersion, version.integer()));

  Pin pin{.folder = folder, .total = root.at("total").integer(1, kMostSteps)};
  pin.step = root.at("step").integer(0, pin.total);
  read_run(root.at(pin.saved.name), pin.saved);
  read_run(root.at(pin.continued.name), pin.continued);
  if (!pin.saved.last_save) root.at(pin.saved.name).fail("has no \"last_save\"");
  if_present(root, "counts_from_zero", [&](const Node& node) { pin.counts_from_zero = node.boolean(); });
  pin.counts_per_step = root.at("counts_per_step").integer(1);
  pin.baseline = read_baseline(root.at("baseline"));
  pin.inexactness = root.at("inexactness").text();
  if_present(root, "trainer_file", [&](const Node& node) { pin.trainer_file = inner_path(node); });
  pin.step_line = root.at("step_line").text();
  require_files(pin, pin.saved);
  require_files(pin, pin.continued);
  return pin;
}

void write_manifest(const Pin& pin) {
  Value root =
      Value::Table{{"format", kFormat}, {"version", kVersion}, {"step", pin.step}, {"total", pin.total}};
  if (pin.trainer_file) root["trainer_file"] = *pin.trainer_file;
  root["step_line"] = pin.step_line;
  root["inexactness"] = pin.inexactness;
  if (pin.counts_from_zero) root["counts_from_zero"] = *pin.counts_from_zero;
  root["counts_per_step"] = pin.counts_per_step;
  for (const PinnedRun* run : {&pin.saved, &pin.continued}) root[run->name] = to_value(*run);
  root["baseline"] = to_value(pin.baseline);
  write_file(pin.folder / kPinManifest, to_json(root, 1) + "\n");
}

}  // namespace ckptcheck
