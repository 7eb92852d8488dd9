#include "harness/cli/pin_command.h"

#include "harness/cli/pinned_trainer.h"
#include "harness/cli/suite_setup.h"
#include "harness/discover/cuts.h"
#include "harness/formats/disk.h"
#include "harness/report/check_report.h"
#include "harness/report/json_report.h"
#include "harness/report/style.h"
#include "harness/suite/make_pin.h"

namespace ckptcheck {
namespace {

using StoreTrainer = std::function<std::optional<std::string>(Pin&)>;

void require_no_pin(const fs::path& folder) {
  const bool is_empty = fs::is_directory(fs::symlink_status(folder)) && fs::is_empty(folder);
  if (fs::exists(fs::symlink_status(folder)) && !is_empty)
    throw Error("{}: it exists, and was left as it is; give a new or empty folder", folder.string());
}

// Inside the second epoch if there is one, so that the data position is not a fresh run's.
std::vector<std::int64_t> cuts_for(const Setup& setup) {
  const TrainerFile& trainer = setup.trainer;
  if (trainer.total < 2)
    throw Error("{}: a run of 1 step leaves nothing to resume; raise `total`", trainer.path.string());
  const Value landmark = "mid_epoch";
  const auto inside = StepRef(Node(landmark, "")).resolve(trainer.total, trainer.steps_per_epoch);
  const std::int64_t cut = std::clamp<std::int64_t>(inside.value_or(trainer.total / 2), 1, trainer.total - 1);
  return setup.can_stop() || cut == 1 ? std::vector{cut} : std::vector<std::int64_t>{cut, 1};
}

// The folder appears whole or not at all.
void publish(const fs::path& made, const fs::path& folder) {
  // Projects ignore names such as *.pt, and Git may change the ends of lines.
  write_file(made / ".gitignore", "!*\n");
  write_file(made / ".gitattributes", "* -text\n");
  fs::create_directories(folder.parent_path());
  const fs::path beside = make_unique_folder(folder.parent_path() / ".ckptcheck-pin-");
  try {
    copy_tree(made, beside / "pin");
    fs::rename(beside / "pin", folder);
  } catch (const std::runtime_error&) {
    discard_folder(beside);
    throw;
  }
  discard_folder(beside);
}

int refuse(const PinArguments& arguments, Findings findings) {
  for (Finding& finding : findings) finding.place = {};
  const Status status = status_of(findings);
  Value object = json_envelope(name_of(status));
  object["findings"] = to_value(findings);
  if (status == Status::kError) {
    object["code"] = findings.front().code;
    object["error"] = findings.front().message;
  }
  arguments.json ? print_json(object)
                 : print(fmt::format("{} Nothing was pinned.\n{}", badge(status, wants_colour()),
                                     findings_text(findings, 1, 3)));
  return interrupt_signal() != 0 ? 128 + interrupt_signal() : exit_code(status);
}

int report(const PinArguments& arguments, const Pin& pin, const Words& notes) {
  std::uint64_t bytes = 0;
  for (const fs::path& file : files_under(arguments.folder)) bytes += size_now(arguments.folder / file);
  Value object = json_envelope(name_of(Status::kPass));
  object["folder"] = arguments.folder;
  object["step"] = pin.step;
  object["total"] = pin.total;
  object["bytes"] = bytes;
  object["exact"] = pin.inexactness.empty();
  object["notes"] = Value::list_of(notes);
  object["findings"] = Value::List{};
  std::string text =
      fmt::format("Pinned the checkpoint of step {}, and the {} after it, in {} ({}).\n", pin.step,
                  counted(pin.total - pin.step, "step"), printable(arguments.folder), show_bytes(bytes));
  for (const std::string& note : notes) text += fmt::format("note: {}\n", printable(note));
  text += fmt::format("Commit that folder. After a change: {}\n",
                      printable(shell_line({"ckptcheck", "run", "upgrade", "--pinned", arguments.folder})));
  arguments.json ? print_json(object) : print(text);
  return exit_code(Status::kPass);
}

int pin_with(const PinArguments& arguments, const Setup& setup, Workspace& workspace,
             const std::vector<std::int64_t>& cuts, const StoreTrainer& store_trainer) {
  Pin pin{.folder = workspace.folder() / "pin"};
  const auto tidy = [&] {
    show_status(stderr, "");
    discard_folder(pin.folder);
  };
  try {
    PinOutcome outcome =
        make_pin(setup, workspace, cuts, pin, [](const std::string& text) { show_status(stderr, text); });
    if (!outcome.findings.empty()) return tidy(), refuse(arguments, std::move(outcome.findings));
    if (const auto note = store_trainer(pin)) outcome.notes.push_back(*note);
    write_manifest(pin);
    const fs::path folder = fs::absolute(arguments.folder).lexically_normal();
    publish(pin.folder, folder.has_filename() ? folder : folder.parent_path());
    return tidy(), report(arguments, pin, outcome.notes);
  } catch (const std::exception&) {
    tidy();
    throw;
  }
}

int from_a_command(const PinArguments& arguments) {
  Discovery discovery(arguments.discovery, "trainer.toml");
  const Discovered& discovered = discovery.discovered;
  if (const std::optional<Finding> failure = discovery.run()) {
    arguments.json ? print_json(json_failure(discovered, *failure))
                   : print(failure_text(discovered, *failure));
    return interrupt_signal() != 0 ? 128 + interrupt_signal() : exit_code(Status::kError);
  }
  if (!arguments.json) print(discovered_text(discovered));
  std::fflush(stdout);
  // An upgrade will run in a fresh process.
  discovery.setup.fast = false;
  return pin_with(arguments, discovery.setup, discovery.workspace(), {cut_to_pin(discovered)},
                  [&](Pin& pin) { return pin_discovered_command(discovered, discovery.setup.trainer, pin); });
}

int from_a_trainer_file(const PinArguments& arguments) {
  Setup setup = installed_setup();
  setup.trainer = read_trainer_file(arguments.trainer.value());
  learn_trainer_file(setup.trainer);
  if (setup.trainer.s3_folder)
    throw Error("{}: a pin cannot be made of a checkpoint in S3; have the trainer save into {{out}} for it",
                *arguments.trainer);
  const std::vector<std::int64_t> cuts = cuts_for(setup);
  const SuiteOptions options{.work = temporary_folder()};
  GuardedWorkspace workspace(setup, options);
  catch_interrupts();
  return pin_with(arguments, setup, workspace.get(), cuts,
                  [&](Pin& pin) { return pin_trainer_file(setup.trainer, pin); });
}

}  // namespace

int pin_command(const PinArguments& arguments) {
  if (arguments.trainer.has_value() != arguments.discovery.command.empty())
    throw Error(
        "give either --trainer FILE or the training command after --, as in: ckptcheck pin pins/v1 -- python "
        "train.py");
  require_no_pin(arguments.folder);
  return arguments.trainer ? from_a_trainer_file(arguments) : from_a_command(arguments);
}

}  // namespace ckptcheck
