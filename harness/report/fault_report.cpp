#include "harness/report/fault_report.h"

#include "harness/report/style.h"

namespace ckptcheck {
namespace {

std::string row(std::string_view mark, std::string_view fault, std::string_view named, std::string_view cases,
                std::string_view verified = "", std::string_view fits = "") {
  return fmt::format("{:<5} {:<30} {:<10} {:<15} {:<12} {}\n", mark, printable(fault), named, verified, fits,
                     printable(cases));
}

std::string_view answer(std::optional<bool> holds) {
  if (!holds) return "-";
  return *holds ? "yes" : "no";
}

// The variants of one file are named once.
Words by_file(const Words& names) {
  Words files;
  for (const std::string& name : names) {
    const std::string file = name.substr(0, name.find('@'));
    if (!contains(files, file)) files.push_back(file);
  }
  return files;
}

Value component_value(std::optional<Component> component) {
  return component ? Value(name_of(*component)) : Value();
}

Value to_value(const FaultResult& result) {
  Value::List cases;
  for (const auto& [name, finding] : result.catches) {
    cases.emplace_back(Value::Table{
        {"name", name}, {"code", finding.code}, {"component", component_value(finding.component)}});
  }
  Value value = Value::Table{{"name", result.fault.name},
                             {"caught", result.caught()},
                             {"diagnosed", result.diagnosed()},
                             {"cause_verified", result.verified() != nullptr},
                             {"remedy_fits", result.remedy_fits() ? Value(*result.remedy_fits()) : Value()},
                             {"component", component_value(result.named())},
                             {"expected_component", name_of(result.fault.component)},
                             {"cases", cases}};
  if (result.caught()) value["finding"] = to_value(result.catches.front().finding);
  if (!result.caught() && result.trouble) value["error"] = to_value(*result.trouble);
  return value;
}

}  // namespace

std::string matrix_heading() {
  return "\n" + row("", "fault", "named", "caught by", "cause verified", "remedy fits");
}

std::string matrix_row(const FaultResult& result, bool in_full, bool colour) {
  if (!result.caught()) {
    const std::string mark = badge(result.trouble ? Status::kError : Status::kFail, colour, 5);
    if (!result.trouble) return row(mark, result.fault.name, "-", "no case");
    return row(mark, result.fault.name, "-", "no case; some could not run") +
           findings_text({*result.trouble}, 1, 1);
  }
  Words names;
  names.reserve(result.catches.size());
  for (const Catch& each : result.catches) names.push_back(each.name);
  const auto named = result.named();
  std::string text =
      row(badge(Status::kPass, colour, 5), result.fault.name, named ? name_of(*named) : "-",
          counted(std::ssize(names), "case") + (in_full ? "" : ": " + join_some(by_file(names), 2)),
          answer(result.verified() != nullptr), answer(result.remedy_fits()));
  if (!result.diagnosed())
    text += row("", "", "", fmt::format("misdiagnosed: it is in {}", name_of(result.fault.component)));
  if (!in_full) return text;
  for (const auto& [name, finding] : result.catches)
    text += row("", "", finding.component ? name_of(*finding.component) : "-", name);
  return text;
}

std::string matrix_summary(const FaultMatrix& matrix, Status status, bool colour) {
  std::string text = "\n";
  if (!matrix.idle_cases.empty()) text += "These cases catch none of the faults:\n";
  for (const std::string& name : matrix.idle_cases) text += fmt::format("  {}\n", printable(name));
  return text + fmt::format("{}{} {} of {} caught, {} diagnosed ({}% must be) in {:.1f} s\n",
                            matrix.idle_cases.empty() ? "" : "\n", badge(status, colour), matrix.caught(),
                            counted(std::ssize(matrix.faults), "fault"), matrix.diagnosed(),
                            kLeastDiagnosedPercent, matrix.seconds);
}

void add_matrix(Value& report, const FaultMatrix& matrix, Status status) {
  Value::List faults;
  faults.reserve(matrix.faults.size());
  for (const FaultResult& each : matrix.faults) faults.push_back(to_value(each));
  report["status"] = name_of(status);
  report["seconds"] = report["seconds"].number() + matrix.seconds;
  report["faults"] = faults;
  report["idle_cases"] = Value::list_of(matrix.idle_cases);
}

}  // namespace ckptcheck
