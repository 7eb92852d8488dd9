#include "harness/run/stored_run.h"

#include <algorithm>

#include "harness/formats/json.h"
#include "harness/run/observations.h"
#include "harness/secrets/secrets.h"

namespace ckptcheck {
namespace {

constexpr std::string_view kRecordFile = "record.jsonl";

// In the order of Exit::Kind.
const Words& exit_kinds() {
  static const Words kKinds{"exited", "signalled", "timed_out", "not_started", "interrupted", "ended"};
  return kKinds;
}

void store(const fs::path& folder, Value fields) {
  fields["version"] = kKeptVersion;
  fs::create_directories(folder);
  write_file(folder / kRecordFile, to_json(known_secrets().masked(std::move(fields))) + "\n");
}

Value to_value(const Place& place) { return Value::Table{{"file", place.file}, {"line", place.line}}; }

Place place_at(const Node& node) {
  return {node.at("file").text(), static_cast<int>(node.at("line").integer(0, INT32_MAX))};
}

Exit exit_at(const Node& table) {
  const auto kind =
      std::ranges::find(exit_kinds(), table.at("exit").one_of(exit_kinds())) - exit_kinds().begin();
  return {static_cast<Exit::Kind>(kind),
          static_cast<int>(table.at("exit_code").integer(INT32_MIN, INT32_MAX)),
          table.at("last_words").text()};
}

Value to_value(const SignalOutcome& signal) {
  return Value::Table{{"exit", exit_kinds().at(static_cast<std::size_t>(signal.exit.kind))},
                      {"exit_code", signal.exit.code},
                      {"last_words", signal.exit.last_words},
                      {"is_overdue", signal.is_overdue},
                      {"saved", signal.saved},
                      {"saved_in_handler", signal.saved_in_handler},
                      {"other_files", Value::list_of(signal.other_files)},
                      {"sent_after", signal.sent_after}};
}

SignalOutcome signal_at(const Node& table) {
  return {exit_at(table),
          table.flag_at("is_overdue"),
          table.flag_at("saved"),
          table.flag_at("saved_in_handler"),
          table.texts_at("other_files"),
          table.at("sent_after").integer()};
}

[[noreturn]] void throw_again(const Node& failure) {
  const std::string message = failure.at("message").text();
  const auto place = failure.find("place");
  if (!failure.find("code")) {
    if (place) throw PlacedError(place_at(*place), message);
    throw Error("{}", message);
  }
  throw Unproven({.status = failure.flag_at("skips") ? Status::kSkip : Status::kError,
                  .code = failure.at("code").text(),
                  .message = message,
                  .why = failure.at("why").text(),
                  .remedy = failure.at("remedy").text(),
                  .facts = failure.at("facts").value(),
                  .place = place_at(failure.at("place"))});
}

// Relative to the run's folder, unless a link leads out of that.
std::string movable(const fs::path& path, const RunResult& run) {
  if (is_inside(path, run.folder)) return path.lexically_relative(run.folder);
  return path;
}

// A path in a kept file must not lead elsewhere by its dots.
fs::path inner_path(const Node& node) {
  fs::path path = fs::path(node.text()).lexically_normal();
  if (path.empty() || *path.begin() == "..") node.fail("leads out of the run's folder");
  return path;
}

}  // namespace

void check_kept_version(const Node& root) {
  if (const Node version = root.at("version"); version.integer() != kKeptVersion)
    version.fail(fmt::format("this release reads kept folders of version {}, not {}", kKeptVersion,
                             version.integer()));
}

void store_run(const RunResult& run) {
  Value fields = Value::Table{{"command", Value::list_of(run.command)},
                              {"out", run.live.string()},
                              {"exit", exit_kinds().at(static_cast<std::size_t>(run.exit.kind))},
                              {"exit_code", run.exit.code},
                              {"last_words", run.exit.last_words},
                              {"began", run.began},
                              {"ended", run.ended},
                              {"forked", run.forked},
                              {"traced", run.trace.has_value()},
                              {"step_at_save", run.step_at_save},
                              {"has_own_source", run.source && is_inside(*run.source, run.folder)},
                              {"inherited", Value::list_of(run.inherited)},
                              {"opened", Value::list_of(run.opened)}};
  fields["processor"] = run.processor;
  if (run.was_ended_at_total) fields["ended_at_total"] = true;
  fields["wrote_old_folder"] = run.wrote_old_folder;
  if (run.signal) fields["signal"] = to_value(*run.signal);
  if (run.hash_seed) fields["hash_seed"] = *run.hash_seed;
  if (run.blind) fields["blind"] = *run.blind;
  if (run.resumed_from) fields["resumed_from"] = run.resumed_from->string();
  if (run.saved) fields["saved"] = run.saved->relative.string();
  if (run.saved && run.saved->step) fields["saved_step"] = *run.saved->step;
  if (run.checkpoint) fields["checkpoint"] = movable(*run.checkpoint, run);
  Value::List links;
  for (const fs::path& link : run.links_into_layer) links.emplace_back(link.string());
  fields["links_into_layer"] = links;
  Value::List losses;
  for (const LoggedLoss& each : run.metrics)
    losses.emplace_back(Value::Table{{"step", each.step}, {"loss", each.loss}});
  fields["losses"] = std::move(losses);
  fields["rewrote_log"] = run.rewrote_log;
  store(run.folder, std::move(fields));
}

void store_failure(const RunRequest& request) {
  Value failure;
  try {
    throw;
  } catch (const Unproven& unproven) {
    const Finding& finding = unproven.finding;
    failure = Value::Table{{"code", finding.code},
                           {"skips", finding.status == Status::kSkip},
                           {"message", finding.message},
                           {"why", finding.why},
                           {"remedy", finding.remedy},
                           {"facts", finding.facts},
                           {"place", to_value(finding.place)}};
  } catch (const PlacedError& error) {
    failure = Value::Table{{"message", error.cause}, {"place", to_value(error.place)}};
  } catch (const std::exception& error) {
    failure = Value::Table{{"message", error.what()}};
  }

  try {
    store(RunResult::of(request).folder, Value::Table{{"failure", failure}});
  } catch (const std::runtime_error&) {
    return;  // a full disk, which the failure itself reports
  }
}

RunResult load_run(const RunRequest& request, const TrainerFile& trainer, TrainerTraits& traits) {
  RunResult run = RunResult::of(request);
  const fs::path file = run.folder / kRecordFile;
  if (!fs::exists(file)) throw Error("{}: is missing, so the kept folder is not whole", file.string());
  const Value document = read_json(file);
  const Node root(document, file.string());
  check_kept_version(root);
  if (const auto failure = root.find("failure")) throw_again(*failure);

  run.command = root.at("command").texts();
  if (run.command.empty()) root.at("command").fail("is empty");
  run.live = root.at("out").text();
  run.exit = exit_at(root);
  run.was_ended = run.exit.kind == Exit::Kind::kEnded;
  run.was_ended_at_total = root.flag_at("ended_at_total");
  run.began = root.at("began").integer(0);
  run.ended = root.at("ended").integer(run.began);
  run.forked = root.flag_at("forked");
  run.step_at_save = root.at("step_at_save").integer(0);
  for (const std::string& path : root.texts_at("inherited")) run.inherited.insert(path);
  for (const std::string& path : root.texts_at("opened")) run.opened.insert(path);
  for (const Node& link : root.items_at("links_into_layer")) run.links_into_layer.push_back(inner_path(link));
  for (const Node& row : root.at("losses").items())
    run.metrics.push_back({row.at("step").integer(0), read_loss(row.at("loss"))});
  run.rewrote_log = root.flag_at("rewrote_log");
  if (const auto seed = root.find("hash_seed")) run.hash_seed = seed->integer(0, INT32_MAX);
  if (const auto processor = root.find("processor")) run.processor = processor->text();
  run.wrote_old_folder = root.flag_at("wrote_old_folder");
  if (const auto signal = root.find("signal")) run.signal = signal_at(*signal);
  if (const auto blind = root.find("blind")) run.blind = blind->text();
  if (const auto from = root.find("resumed_from")) run.resumed_from = from->text();
  if (const auto saved = root.find("saved")) {
    const auto step = root.find("saved_step");
    run.saved = {inner_path(*saved), step ? std::optional(step->integer(0)) : std::nullopt};
    run.checkpoint = (run.folder / inner_path(root.at("checkpoint"))).lexically_normal();
  }
  run.source = request.parent != nullptr ? request.parent->checkpoint : request.plan.spec->init_path;
  if (root.flag_at("has_own_source")) run.source = run.folder / "source";

  if (root.flag_at("traced")) read_kept_traces(run);
  complete_record(run, trainer, traits);
  return run;
}

}  // namespace ckptcheck
