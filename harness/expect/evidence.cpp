#include "harness/expect/evidence.h"

#include "harness/classify/state_dict.h"
#include "harness/expect/traced_load.h"
#include "harness/expect/tree_findings.h"
#include "harness/expect/written_files.h"
#include "harness/formats/open.h"

namespace ckptcheck {
namespace {

Tree open_or_unproven(const fs::path& path) {
  try {
    return open_tree(path);
  } catch (const UnreadFormat& error) {
    throw Unproven(unread_format(fmt::format("{}.", error.what())));
  }
}

Tree answers_of(const Trace& trace) {
  Tree tree;
  for (const auto& [id, answer] : trace.answers) {
    if (!answer.error) add_value(tree, id, answer.value);
  }
  return tree;
}

// The report, and beside it the same facts under keys that are easy to state.
Tree tree_of(const Classification& classification) {
  Value value = to_value(classification);
  Value::Table targets;
  Value::Table sources;
  Value::Table transforms;
  for (const Entry& entry : classification.entries) {
    (entry.is_source() ? sources : targets).push_back({entry.key, name_of(entry.category)});
    if (!entry.transforms.empty()) transforms.push_back({entry.key, Value::list_of(entry.transforms)});
  }
  Value::List codes;
  for (const Finding& finding : classification.findings) codes.emplace_back(finding.code);
  value["targets"] = targets;
  value["sources"] = sources;
  value["transforms"] = transforms;
  value["codes"] = codes;
  return ckptcheck::tree_of(value);
}

}  // namespace

Classification Evidence::classification() const {
  const ClassifySpec& spec = case_.classify.value();
  const ListedFault::Rules* swap = setup().faulty_rules();
  const Rules rules =
      swap != nullptr && swap->correct == spec.rules_file ? read_rules_file(swap->faulty) : spec.rules;
  if (spec.trees) {
    if (!derived_)
      derived_ = classify_trees(weights(spec.trees->first), weights(spec.trees->second), rules, spec.options);
    return *derived_;
  }
  if (!spec.run) return classify(spec.report, rules);
  trace_of(run(*spec.run));
  return classify_traced_load(chain(*spec.run), rules);
}

Tree Evidence::checkpoint_tree(const RunResult& run) const {
  if (!run.checkpoint)
    throw Unproven(unobserved(fmt::format("Run \"{}\" wrote no checkpoint of its own.", run.name)));
  Tree tree = open_or_unproven(*run.checkpoint);
  // When the checkpoint is the whole output folder, the log of this one run is not part of it.
  for (const std::string& log : run.files.at(run.last_save.value()).logs) tree.erase(log);
  return tree;
}

Tree Evidence::whole_tree(const View& view) const {
  using Kind = View::Kind;
  if (view.kind == Kind::kFile) return open_or_unproven(view.file);
  if (view.kind == Kind::kClassification) return tree_of(classification());
  const RunResult& result = run(view.run);
  if (view.kind == Kind::kCheckpoint) return checkpoint_tree(result);
  if (view.kind == Kind::kSource) return open_or_unproven(result.source.value());
  if (view.kind == Kind::kTrace) return ckptcheck::tree_of(trace_of(result), result.start + 1);
  if (view.kind == Kind::kAttributes) return answers_of(trace_of(result));
  if (!fs::exists(result.outputs()))
    throw Unproven(unobserved(fmt::format("Run \"{}\" wrote no outputs.", result.name)));
  return open_or_unproven(result.outputs());
}

// A model's folder often holds exports in other formats, which a classification leaves out and names.
Tree Evidence::weights(const View& given) const {
  const View view = resolved(given);
  if (view.kind != View::Kind::kFile) return filled_tree(view);
  return tree_to_classify(
      open_branch(view.file, view.branch.empty() ? std::nullopt : std::optional(view.branch)));
}

View Evidence::resolved(View view) const {
  if (view.kind != View::Kind::kWritten) return view;
  std::tie(view.file, view.branch) = find_written(run(view.run), view);
  view.kind = View::Kind::kFile;
  return view;
}

Tree Evidence::tree(const View& given) const {
  const View view = resolved(given);
  return subtree(whole_tree(view), view.branch);
}

Tree Evidence::filled_tree(const View& given) const {
  const View view = resolved(given);
  const Tree whole = whole_tree(view);
  Tree branch = subtree(whole, view.branch);
  if (!branch.empty()) return branch;
  std::set<std::string> branches;
  for (const auto& [key, leaf] : whole)
    branches.insert(key.substr(0, key.find('/', view.branch.rfind('/') + 1)));
  throw Error("\"{}\" selects nothing; {}", view.text,
              suggest(view.branch, {branches.begin(), branches.end()}));
}

}  // namespace ckptcheck
