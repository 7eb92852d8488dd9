#include "harness/cli/rebuild_command.h"

#include "harness/crash/cause.h"
#include "harness/formats/disk.h"
#include "harness/report/json_report.h"
#include "harness/report/style.h"

namespace ckptcheck {
namespace {

// Where the path leads once its missing folders are made. It goes part by part, since `..` can lead from a
// missing folder back to a link.
fs::path resolved(const fs::path& path) {
  fs::path place;
  for (const fs::path& part : fs::absolute(path)) {
    if (part.empty() || part == ".") continue;
    place = part == ".." ? place.parent_path() : place / part;
    std::error_code leads_nowhere;
    if (!fs::is_symlink(place, leads_nowhere)) continue;
    const fs::path target = fs::canonical(place, leads_nowhere);
    if (leads_nowhere)
      throw Error("{}: the link leads nowhere; name a new or an empty folder", place.string());
    place = target;
  }
  return place;
}

// CASE/out, for the recording CASE/runs/NAME/recording, holds nothing but an earlier rebuild. That is so only
// where the recording was made: beside a copy of `runs`, `out` may be anything.
bool is_the_cases_own(const fs::path& folder, const crash::Recording& recording) {
  const fs::path run = fs::canonical(recording.folder).parent_path();
  const fs::path kept = run.parent_path().parent_path();
  return run.parent_path().filename() == "runs" && fs::exists(run / "command.txt") &&
         folder == kept / "out" && (recording.root == folder || recording.root == run / "out");
}

}  // namespace

int rebuild_command(const RebuildArguments& arguments) {
  const crash::Replay replay(crash::read_recording(arguments.recording));
  const crash::Recipe recipe = crash::read_recipe(arguments.state);
  const crash::Image state = replay.image(recipe);
  const fs::path folder = resolved(arguments.folder);
  if (fs::exists(folder) && !(fs::is_directory(folder) && fs::is_empty(folder))) {
    if (!is_the_cases_own(folder, replay.recording()))
      throw Error("{}: something is there already; name a new or an empty folder", folder.string());
    remove_folder(folder);
  }
  replay.build(state, folder);

  std::error_code absent;
  const std::string built =
      fs::equivalent(arguments.folder, folder, absent) ? arguments.folder : folder.string();
  const Words story = crash::story_of(replay, recipe);
  Value report = json_envelope(name_of(Status::kPass));
  report["folder"] = built;
  report["operations"] = Value::list_of(story);
  std::string text;
  for (const std::string& line : story) text += printable(line) + "\n";
  arguments.json ? print_json(report) : print(text + printable("built " + built) + "\n");
  return exit_code(Status::kPass);
}

}  // namespace ckptcheck
