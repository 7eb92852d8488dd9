#include "harness/discover/sightings.h"

#include <algorithm>
#include <utility>

#include "harness/formats/disk.h"
#include "harness/formats/json.h"

namespace ckptcheck {
namespace {

std::string text_at(const Node& event, std::string_view key) {
  const auto node = event.find(key);
  return node ? node->text() : "";
}

ProgramOption option_in(const Node& event) {
  static const Words kSources{"flag", "subcommand", "hydra", "dotlist", "environment", "config", "variable"};
  const auto source = std::ranges::find(kSources, event.at("source").one_of(kSources)) - kSources.begin();
  return {.source = static_cast<ProgramOption::Source>(source),
          .name = event.at("name").text(),
          .value = *event.value().find("value"),
          .is_switch = event.flag_at("is_switch"),
          .help = text_at(event, "help"),
          .choices = event.texts_at("choices"),
          .before = text_at(event, "before"),
          .file = text_at(event, "file"),
          .is_guess = event.flag_at("is_guess")};
}

// A rename in the step of a write commits it. A later one may rotate it, so the first name stays too.
void add_rename(Sightings& seen, const fs::path& source, const fs::path& path) {
  constexpr std::size_t kMostLookedAt = 2000;
  const std::size_t count = seen.writes.size();
  bool is_known = false;
  for (std::size_t i = count - std::min(count, kMostLookedAt); i < count; ++i) {
    SeenWrite& write = seen.writes[i];
    if (write.was_renamed || !is_inside(write.path, source)) continue;
    is_known = true;
    const fs::path moved = write.path == source ? path : path / write.path.lexically_relative(source);
    if (write.step == seen.steps) {
      write.path = moved;
    } else {
      write.was_renamed = true;
      seen.writes.push_back({write.kind, moved, seen.steps});
    }
  }
  if (!is_known) seen.writes.push_back({.path = path, .step = seen.steps});
}

}  // namespace

void Sightings::add(const Node& event) {
  using enum SeenWrite::Kind;
  const std::string kind = event.at("event").text();
  if (kind == "step") {
    const std::int64_t number = event.at("steps").integer(0);
    const auto count = event.find("count");  // one call may make several steps
    const std::int64_t before = number - (count ? count->integer(1) : 1);
    steps_began_again = steps_began_again || (before == 0 && steps > number);
    steps = number;
    has_epochs = has_epochs || event.flag_at("has_epochs");
    if (event.flag_at("begins_epoch") && before > 0) epoch_ends.insert(before);
    if (const auto own = event.find("optimizer")) {
      SeenOptimizer& optimizer = optimizers[own->integer(0)];
      if (optimizer.steps++ == 0) optimizer.first = number;
      optimizer.last = number;
    }
  } else if (kind == "optimizer") {
    optimizers[event.at("number").integer(0)] = {event.texts_at("lines"), event.flag_at("is_apart"),
                                                 event.flag_at("leaves_others")};
  } else if (kind == "undone") {  // the steps so far only warmed up
    warm_up_steps = std::exchange(steps, 0);
    epoch_ends.clear();
    counters.clear();
  } else if (kind == "counters") {
    for (const Node& each : event.fields_at("values")) counters[steps][each.key()] = each.integer();
  } else if (kind == "handlers") {
    signals = event.texts_at("signals");
  } else if (kind == "option") {
    options.push_back(option_in(event));
  } else if (kind == "read") {
    reads.emplace_back(event.at("path").text());
  } else if (kind == "rename") {
    add_rename(*this, event.at("source").text(), event.at("path").text());
  } else {
    had_torch = had_torch || event.flag_at("has_torch");
    writes.push_back({kind == "link" ? kLink : (kind == "append" ? kAppend : kWrite), event.at("path").text(),
                      steps, event.texts_at("loops")});
    if (const auto line = event.find("after_save")) writes.back().after_save = line->text();
  }
}

const Sightings& SightingsReader::read_on(const fs::path& probe_folder) {
  const fs::path file = probe_folder / "sightings";
  const std::uint64_t size = size_now(file);
  if (size <= offset_) return sightings_;

  std::string text(size - offset_, '\0');
  File::open(file).read(offset_, std::as_writable_bytes(std::span(text)));
  for (const std::string_view line : split_after(text, "\n")) {
    if (!line.ends_with('\n')) break;
    offset_ += line.size();
    const Value event = parse_json(line, {file.string()});
    sightings_.add(Node(event, file.string()));
  }
  return sightings_;
}

}  // namespace ckptcheck
