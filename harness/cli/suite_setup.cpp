#include "harness/cli/suite_setup.h"

#include <unistd.h>

#include "harness/formats/disk.h"
#include "harness/report/files/files.h"
#include "harness/secrets/sources.h"

namespace ckptcheck {
namespace {

fs::path bin_folder() { return fs::canonical("/proc/self/exe").parent_path(); }
fs::path share_folder() { return bin_folder().parent_path() / "share" / "ckptcheck"; }

}  // namespace

Setup installed_setup() {
  Setup setup{.trainer = read_trainer_file(share_folder() / "reference_impl" / "trainer.toml"),
              .bin = bin_folder(),
              .probe_source = share_folder() / "python"};
  setup.standard_options = setup.trainer.option_names();
  setup.standard_options.emplace_back("reshards_data");  // the reference has one rank
  return setup;
}

fs::path built_in_cases() { return fs::canonical(share_folder() / "cases"); }

fs::path temporary_folder() {
  std::error_code refused;
  fs::path folder = fs::temp_directory_path(refused);
  if (refused) throw Error("TMPDIR: {}; correct it, or pass `run` a folder with --work", refused.message());
  return folder;
}

bool try_reports(const std::optional<std::string>& folder, Value& object) {
  try {
    if (folder) write_reports(*folder, object, object);
    return true;
  } catch (const Error& error) {
    leave_error(*folder, error.what());
    object["status"] = name_of(Status::kError);
    object["error"] = error.what();
    return false;
  }
}

void learn_trainer_file(const TrainerFile& trainer) {
  constexpr std::uint64_t kLargestDotenv = 1 << 20;
  const fs::path dotenv = trainer.folder() / ".env";
  if (std::error_code absent; fs::is_regular_file(dotenv, absent) && size_now(dotenv) <= kLargestDotenv &&
                              access(dotenv.c_str(), R_OK) == 0)
    learn_dotenv(read_file(dotenv));
  for (const auto& [name, value] : trainer.environment) learn_variable(name, value);
  learn_command(trainer.train);
  learn_command(trainer.resume);
  for (const auto* table : {&trainer.options, &trainer.devices}) {
    for (const auto& [name, words] : *table) learn_command(words);
  }
}

}  // namespace ckptcheck
