#include "harness/cli/file_commands.h"

#include "harness/adapter/recognise.h"
#include "harness/classify/state_dict.h"
#include "harness/formats/open.h"
#include "harness/report/classify_report.h"
#include "harness/report/diff_report.h"
#include "harness/report/files/files.h"
#include "harness/report/inspect_report.h"
#include "harness/report/merge_report.h"
#include "harness/report/read_progress.h"
#include "harness/report/style.h"
#include "harness/secrets/sources.h"

namespace ckptcheck {

int inspect_command(const InspectArguments& arguments, const Output& output) {
  Inspection inspection{arguments.path, open_branch(arguments.path, arguments.subtree)};
  inspection.survey = survey_of(inspection.checkpoint);
  inspection.adapters = peft::adapters_in(inspection.checkpoint, arguments.path);
  inspection.credentials = keys_with_credentials(inspection.checkpoint.tree, inspection.checkpoint.metadata);
  {
    ReadProgress progress(stderr);
    if (arguments.verify)
      inspection.verification = verify(inspection.checkpoint, progress.meter("verifying"));
    if (arguments.sha256)
      inspection.digests = digests_of(inspection.checkpoint.tree, progress.meter("hashing"));
  }
  output.json ? print_json(json_of(inspection)) : print(text_of(inspection, output.all, wants_colour()));
  return exit_code(inspection.status());
}

int diff_command(const DiffArguments& arguments, const Output& output) {
  if (arguments.adapter) {
    const peft::MergeCheck check =
        peft::check_merge(arguments.a, arguments.b, *arguments.adapter, arguments.options,
                          ReadProgress(stderr).meter("comparing"));
    output.json ? print_json(json_of(check)) : print(text_of(check, output.all, wants_colour()));
    return exit_code(check.status());
  }
  Diff diff =
      diff_checkpoints(arguments.a, arguments.b, arguments.options, ReadProgress(stderr).meter("comparing"));
  if (!diff.differences.empty())
    peft::add_advice_on_forms(diff.notes, "A", peft::form_of(diff.a), "B", peft::form_of(diff.b));
  output.json ? print_json(json_of(diff))
              : print(text_of(diff, arguments.options.tolerance, output.all, wants_colour()));
  return exit_code(status_of(diff));
}

int classify_command(const ClassifyArguments& arguments, const Output& output) {
  return with_reports(arguments.report, [&] {
    const Rules rules = arguments.rules ? read_rules_file(*arguments.rules) : Rules{};
    Tree source = tree_to_classify(open_branch(arguments.source, arguments.source_subtree));
    Tree target = tree_to_classify(open_branch(arguments.target, arguments.target_subtree));
    const peft::Form source_form = peft::form_of(source), target_form = peft::form_of(target);
    Classification result = classify_trees(std::move(source), std::move(target), rules, arguments.options,
                                           ReadProgress(stderr).meter("checking"));
    if (result.status() != Status::kPass)
      peft::add_advice_on_forms(result.notes, "The source", source_form, "The target", target_form);
    // No rule turns an adapter into a model.
    if (source_form == peft::Form::kAdapter && target_form == peft::Form::kPlain)
      result.suggested_rules.clear();
    if (arguments.report) {
      const std::string title = fmt::format("{} into {}", arguments.source, arguments.target);
      write_reports(*arguments.report, json_of(result), as_one_case(result, title));
    }
    output.json ? print_json(json_of(result)) : print(text_of(result, output.all, wants_colour()));
    return exit_code(result.status());
  });
}

}  // namespace ckptcheck
