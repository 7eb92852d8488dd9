#include "harness/cli/file_commands.h"

#include "harness/adapter/recognise.h"
#include "harness/classify/state_dict.h"
#include "harness/formats/open.h"
#include "harness/formats/zero/consolidate.h"
#include "harness/report/classify_report.h"
#include "harness/report/diff_report.h"
#include "harness/report/files/files.h"
#include "harness/report/inspect_report.h"
#include "harness/report/merge_report.h"
#include "harness/report/read_progress.h"
#include "harness/report/style.h"
#include "harness/secrets/sources.h"

namespace ckptcheck {
namespace {

// Of a ZeRO checkpoint, a model loads the weights.
Tree side_of_load(const std::string& path, const std::optional<std::string>& subtree, bool consolidate) {
  if (!consolidate) return tree_to_classify(open_branch(path, subtree));
  Consolidated opened = open_consolidated(path, subtree);
  if (opened.is_zero && !subtree) opened.select(kZeroWeights);
  return tree_to_classify(std::move(opened.checkpoint));
}

}  // namespace

int inspect_command(const InspectArguments& arguments, const Output& output) {
  Consolidated opened = arguments.consolidate ? open_consolidated(arguments.path, arguments.subtree)
                                              : Consolidated{open_branch(arguments.path, arguments.subtree)};
  Inspection inspection{arguments.path, std::move(opened.checkpoint)};
  Checkpoint& checkpoint = inspection.checkpoint;
  inspection.adapters = peft::adapters_in(checkpoint, arguments.path);
  inspection.credentials = keys_with_credentials(checkpoint.tree, checkpoint.metadata);
  {
    ReadProgress progress(stderr);
    // What a loader needs is a matter of the files as they are.
    if (arguments.verify && arguments.consolidate && checkpoint.is_folder) {
      inspection.verification = verify(open_checkpoint(arguments.path), progress.meter("verifying"));
    } else if (arguments.verify) {
      inspection.verification = verify(checkpoint, progress.meter("verifying"));
    }
    if (arguments.sha256) inspection.digests = digests_of(checkpoint.tree, progress.meter("hashing"));
  }
  inspection.subclasses = fold_subclasses(checkpoint.tree);
  inspection.survey = survey_of(checkpoint);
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
    Tree source = side_of_load(arguments.source, arguments.source_subtree, arguments.consolidate);
    Tree target = side_of_load(arguments.target, arguments.target_subtree, arguments.consolidate);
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
