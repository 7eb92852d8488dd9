#include "harness/cli/discovery.h"

#include "harness/cli/suite_setup.h"
#include "harness/discover/discover.h"
#include "harness/report/check_report.h"
#include "harness/report/json_report.h"
#include "harness/report/style.h"
#include "harness/secrets/secrets.h"
#include "harness/tree/parallel.h"

namespace ckptcheck {
namespace {

Setup setup_for(const Discovered& discovered, const fs::path& file, double budget) {
  Setup setup = installed_setup();
  setup.trainer = trainer_of(discovered, file);
  setup.fast = true;
  setup.deadline =
      std::chrono::steady_clock::now() + std::chrono::milliseconds(static_cast<std::int64_t>(1000 * budget));
  learn_trainer_file(setup.trainer);
  return setup;
}

std::optional<Words> words_of(const std::optional<std::string>& resume_with) {
  if (!resume_with) return std::nullopt;
  const Value text = *resume_with;
  const Words known = checkpoint_placeholders();
  for (const std::string& name : placeholders_in(*resume_with)) {
    if (!contains(known, name))
      throw Error("--resume-with: unknown placeholder {{{}}}; {}", name, suggest(name, known));
  }
  return split_words(Node(text, "--resume-with"));
}

}  // namespace

Discovery::Discovery(const DiscoveryArguments& arguments, const fs::path& file)
    : discovered(undiscovered(arguments.command)),
      setup(setup_for(discovered, file, arguments.budget)),
      options{.jobs = usable_cores(), .work = temporary_folder()},
      resume_with_(words_of(arguments.resume_with)),
      workspace_(setup, options) {}

std::optional<Finding> Discovery::run() {
  catch_interrupts();
  std::optional<Finding> failure;
  try {
    discover(discovered, resume_with_, setup, workspace(),
             [](const std::string& text) { show_status(stderr, printable(text)); });
  } catch (const Unproven& unproven) {
    failure = unproven.finding;
    failure->place = {};
    if (failure->code == "not_isolated")
      failure->remedy = "Allow user namespaces or ptrace here, and run it outside any debugger.";
  }
  show_status(stderr, "");
  return failure;
}

bool Discovery::write() const {
  const std::string text = trainer_text(discovered, setup.trainer.path);
  const std::string masked = known_secrets().masked_text(text);
  require_new_file(setup.trainer.path, "the command");
  write_file(setup.trainer.path, masked);
  return masked != text;
}

void require_new_file(const std::string& path, std::string_view flag) {
  if (fs::exists(fs::symlink_status(path)))
    throw Error("{}: it exists, and was left as it is; pass {} another name", path, flag);
  if (!fs::is_directory(fs::absolute(path).parent_path()))
    throw Error("{}: its folder does not exist; pass {} another path", path, flag);
}

Value json_failure(const Discovered& discovered, const Finding& failure) {
  Value object = json_error(failure.message + " " + failure.remedy);
  object["code"] = failure.code;
  object["obstacles"] = to_value(Findings{failure});
  object["discovered"] = to_value(discovered);
  return object;
}

std::string failure_text(const Discovered& discovered, const Finding& failure) {
  return fmt::format("{}{} {}\n{}", discovered_text(discovered), badge(Status::kError, wants_colour()),
                     failure.code, findings_text({failure}, 1, 1));
}

}  // namespace ckptcheck
