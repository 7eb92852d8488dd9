#include "harness/case/case_file.h"

#include <algorithm>

#include "harness/case/matrix.h"
#include "harness/case/renamed_faults.h"
#include "harness/case/run_spec.h"
#include "harness/formats/toml.h"
#include "harness/launch/trainer_file.h"

namespace ckptcheck {
namespace {

fs::path path_beside(Case& owner, const Node& name) {
  const auto [known, is_new] = owner.inputs.try_emplace(name.text());
  fs::path& path = known->second;
  if (is_new) path = fs::weakly_canonical(fs::canonical(owner.file).parent_path() / name.text());
  if (!fs::exists(path))
    name.fail(fmt::format("{} does not exist; paths are relative to the case file", path.string()));
  return path;
}

void read_files(const Node& root, Case& into) {
  for (const Node& file : root.fields_at("files")) {
    require_plain_name(file);
    into.files[file.key()] = path_beside(into, file);
  }
}

Rules rules_of(const Node& table, Case& owner) {
  const auto file = table.find("rules");
  if (!file) return read_rules(table);
  for (const std::string& key : rule_keys()) {
    if (const auto inline_rule = table.find(key))
      inline_rule->fail("the rules are in a file; put this there too");
  }
  return read_rules_file(path_beside(owner, *file));
}

ClassifySpec read_classify(const Node& table, Case& owner) {
  const Words for_trees{"target", "values", "rtol", "atol", "strict"};
  Words keys = rule_keys();
  keys.insert(keys.end(), {"run", "target_keys", "load_report", "source", "rules"});
  keys.insert(keys.end(), for_trees.begin(), for_trees.end());
  table.allow(keys);
  ClassifySpec spec{.rules = rules_of(table, owner)};
  if (const auto file = table.find("rules")) spec.rules_file = path_beside(owner, *file);
  const Node source = table.choose({"run", "target_keys", "source"});
  const auto report = table.find("load_report");
  if (report && source.key() != "target_keys")
    report->fail(fmt::format("`{}` brings its own load report", source.key()));
  if (source.key() == "source") {
    Expectation needs;
    Scope scope(owner, needs);
    spec.trees = {scope.view(source), scope.view(table.at("target"))};
    spec.options = {table.flag_at("values"), read_tolerance(table), table.flag_at("strict")};
    if (!spec.options.values && !spec.options.tolerance.is_bitwise())
      table.fail("a tolerance needs `values = true`");
    spec.runs = needs.runs;
    return spec;
  }
  for (const std::string& key : for_trees) {
    if (const auto misplaced = table.find(key)) misplaced->fail("goes with `source`");
  }
  if (source.key() == "run") {
    spec.run = run_named(owner, source);
    spec.runs = {*spec.run};
    return spec;
  }
  Words targets = source.texts();
  if (report) {
    report->allow({"loaded", "missing", "unexpected", "aliases"});
    spec.report = read_load_report(*report, std::move(targets));
  }
  return spec;
}

// "NAME@AXIS=VALUE" counts only in the variants that have that value.
Words faults_to_catch(const Words& catches, const std::string& suffix) {
  const std::string values = "," + suffix.substr(std::min<std::size_t>(1, suffix.size())) + ",";
  Words faults;
  for (const std::string& item : catches) {
    const std::size_t at = item.find('@');
    if (at == std::string::npos || values.find("," + item.substr(at + 1) + ",") != std::string::npos)
      faults.push_back(current_fault_name(item.substr(0, at)));
  }
  return faults;
}

void require_variants_for_catches(const Node& root) {
  std::vector<Variant> variants;
  for (const std::string& item : root.texts_at("catches")) {
    if (item.find('@') == std::string::npos) continue;
    if (variants.empty()) variants = expand_matrix(root);
    if (std::all_of(variants.begin(), variants.end(),
                    [&](const Variant& each) { return faults_to_catch({item}, each.suffix).empty(); }))
      root.at("catches").fail(fmt::format("\"{}\" names no AXIS=VALUE of the matrix", item));
  }
}

void read_case(const Node& root, const ExpectationKinds& kinds, Case& into) {
  into.title = root.find("title") ? root.at("title").text() : "";
  into.catches = root.texts_at("catches");
  into.custom_options = root.texts_at("custom_options");
  into.needs = root.texts_at("needs");
  for (const std::string& need : into.needs) {
    const Words known{"trace", "tolerance"};
    if (!contains(known, need))
      root.at("needs").fail(fmt::format("unknown need \"{}\"; {}", need, suggest(need, known)));
  }
  read_files(root, into);
  read_runs(root, into);
  const auto classify = root.find("classify");
  if (classify) into.classify = read_classify(*classify, into);

  const auto expect = root.find("expect");
  if (expect && expect->value().as<Value::Table>() != nullptr)
    expect->fail("write [[expect]], with two brackets");
  bool states_status = false;
  for (const Node& table : root.items_at("expect")) {
    into.expectations.push_back(read_expectation(table, into, kinds));
    states_status = states_status || table.find("status");
  }
  if (into.expectations.empty()) {
    const int line = into.runs.empty() ? 1 : into.runs.back().place.line;
    throw PlacedError({root.place().file, line},
                      "the case has no expectation, so it would prove nothing; add an [[expect]] table");
  }
  if (classify && !states_status)
    classify->fail("no expectation gives its `status`, so a FAIL would go unnoticed");
  if (!into.catches.empty() && into.runs.empty() && (!into.classify || into.classify->rules_file.empty()))
    root.at("catches").fail("a case without runs cannot catch a fault, unless it has a rules file");
  for (const RunSpec& run : into.runs) {
    if (const auto parent = run.parent(); parent && into.runs[*parent].expected_to_fail) {
      throw PlacedError(run.place,
                        fmt::format("the run \"{}\" starts from one that is expected to fail", run.name));
    }
  }
}

// What it takes to name the case again if one of its cuts moves. `root` still has its placeholders.
void note_matrix(const Node& root, const Variant& variant, Case& into) {
  if (variant.choice.empty()) return;
  into.choice = variant.choice;
  if (const auto title = root.find("title")) into.title_pattern = title->text();
  const Value* table = root.value().find("runs");
  if (table == nullptr) return;
  const Value* shared = root.value().find("every_run");
  for (RunSpec& run : into.runs) {
    const Value* own = table->find(run.name);
    if (own == nullptr) continue;
    const char* key = run.preempted ? "preempt" : "stop";
    const Value* stop = own->find(key);
    if (stop == nullptr && shared != nullptr) stop = shared->find(key);
    for (const Field& axis : variant.choice) {
      if (stop != nullptr && *stop == Value("{" + axis.key + "}")) run.stop_axis = axis.key;
    }
  }
}

}  // namespace

Finding error_finding(std::string code, const std::exception& error, const Place& fallback,
                      std::string remedy) {
  const auto* placed = dynamic_cast<const PlacedError*>(&error);
  const bool in_place = placed != nullptr && placed->place.file == fallback.file;
  return {.status = Status::kError,
          .code = std::move(code),
          .message = in_place ? placed->cause : error.what(),
          .why = "The case could not be carried out, so it says nothing about the trainer.",
          .remedy = std::move(remedy),
          .place = in_place ? placed->place : fallback};
}

std::vector<Case> read_cases(const CaseSource& source, const std::string& name, const Axes& axes,
                             const ExpectationKinds& kinds) {
  const fs::path& file = source.file;
  Case blank{.name = name,
             .family = name.substr(0, name.find('/')),
             .file = file,
             .inputs = source.inputs.value_or(CaseInputs{}),
             .is_generated = source.is_generated};
  std::vector<Case> cases;
  try {
    const Value document = source.text ? parse_toml(*source.text, file) : read_toml(file);
    blank.text = std::make_shared<std::string>(source.text ? *source.text : read_text(file));
    const Node root(document, file.string());
    check_file_version(root);
    if (root.find("train") && root.find("resume"))
      root.at("train").fail("this is a trainer file; pass it with --trainer");
    root.allow({"version", "title", "catches", "custom_options", "needs", "matrix", "files", "every_run",
                "runs", "classify", "expect"});
    require_variants_for_catches(root);
    for (const Variant& variant : expand_matrix(root, axes)) {
      cases.emplace_back(blank).name += variant.suffix;
      read_case(Node(variant.document, file.string()), kinds, cases.back());
      note_matrix(root, variant, cases.back());
      cases.back().catches = faults_to_catch(cases.back().catches, variant.suffix);
    }
  } catch (const std::runtime_error& error) {
    cases = {blank};
    cases.back().invalid = error_finding("invalid_case", error, {file.string()},
                                         "Correct the case file; docs/case-files.md describes it.");
  }
  return cases;
}

}  // namespace ckptcheck
