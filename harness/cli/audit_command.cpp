#include "harness/cli/audit_command.h"

#include "harness/formats/store.h"
#include "harness/report/audit_report.h"
#include "harness/report/files/files.h"
#include "harness/report/read_progress.h"
#include "harness/report/style.h"

namespace ckptcheck {
namespace {

audit::Audit with_progress(decltype(audit::audit_folder)* read, const std::string& folder) {
  ReadProgress progress(stderr);
  return read(folder, [&](std::string activity) { return progress.meter(std::move(activity)); });
}

// On a job's first start there is no folder yet, and that is no error.
int print_latest(const std::string& folder) {
  std::error_code unknown;
  if (is_address(folder) ? !is_present(folder)
                         : fs::status(folder, unknown).type() == fs::file_type::not_found)
    return exit_code(Status::kFail);
  const audit::Audit audit = with_progress(audit::find_latest, folder);
  for (const audit::Row& row : audit.rows) {
    if (row.condition == audit::Condition::kBeingWritten)
      print(fmt::format("note: {} was passed over: it is being written\n", printable(row.name)), stderr);
    if (row.depth != audit::Depth::kNone && row.save.name.likelihood == audit::Likelihood::kSure &&
        row.is_faulty())
      print(printable(fmt::format("note: {} was passed over: {}", row.name, row.findings.front().message)) +
                "\n",
            stderr);
  }
  for (const std::string& note : audit.notes) print("note: " + printable(note) + "\n", stderr);
  if (audit.resume_from == nullptr) return exit_code(Status::kFail);
  // A script needs the path byte for byte.
  const std::string path = audit.resume_from->save.path.string();
  is_terminal(stdout) ? print(printable(path) + "\n") : void(std::puts(path.c_str()));
  return exit_code(Status::kPass);
}

}  // namespace

int audit_command(const AuditArguments& arguments) {
  if (arguments.latest) return print_latest(arguments.folder);
  return with_reports(arguments.report, [&] {
    const audit::Audit audit = with_progress(audit::audit_folder, arguments.folder);
    if (arguments.report)
      write_reports(*arguments.report, json_of(audit, arguments.folder), as_cases(audit, arguments.folder));
    if (audit.status() == Status::kError) print_error(no_checkpoint_in(arguments.folder));
    if (arguments.json) {
      print_json(json_of(audit, arguments.folder));
    } else if (audit.status() != Status::kError) {
      print(text_of(audit, wants_colour()));
    }
    return exit_code(audit.status());
  });
}

}  // namespace ckptcheck
