#include "harness/cli/rebuild_command.h"

#include "harness/crash/cause.h"
#include "harness/formats/disk.h"
#include "harness/report/json_report.h"
#include "harness/report/style.h"

namespace ckptcheck {
namespace {

// CASE/out, for the recording CASE/runs/NAME/recording, holds nothing but an earlier rebuild.
bool is_the_cases_own(const fs::path& folder, const fs::path& recording) {
  const fs::path runs = fs::canonical(recording).parent_path().parent_path();
  return runs.filename() == "runs" && fs::exists(recording / ".." / "command.txt") &&
         !fs::is_symlink(folder) && fs::canonical(folder) == runs.parent_path() / "out";
}

}  // namespace

int rebuild_command(const RebuildArguments& arguments) {
  const crash::Replay replay(crash::read_recording(arguments.recording));
  const crash::Recipe recipe = crash::read_recipe(arguments.state);
  const crash::Image state = replay.image(recipe);
  const fs::path folder = arguments.folder;
  if (fs::exists(folder) && !(fs::is_directory(folder) && fs::is_empty(folder))) {
    if (!is_the_cases_own(folder, arguments.recording))
      throw Error("{}: something is there already; name a new or an empty folder", folder.string());
    remove_folder(fs::canonical(folder));
  }
  replay.build(state, folder);

  const Words story = crash::story_of(replay, recipe);
  Value report = json_envelope(name_of(Status::kPass));
  report["folder"] = folder.string();
  report["operations"] = Value::list_of(story);
  std::string text;
  for (const std::string& line : story) text += printable(line) + "\n";
  arguments.json ? print_json(report) : print(text + printable("built " + folder.string()) + "\n");
  return exit_code(Status::kPass);
}

}  // namespace ckptcheck
