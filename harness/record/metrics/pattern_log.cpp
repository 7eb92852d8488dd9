// Reads the losses that a trainer prints, through a regular expression.
#include <re2/re2.h>

#include "harness/record/metrics/readers.h"

namespace ckptcheck {
namespace {

std::optional<std::string> fault_of(const RE2& pattern) {
  if (!pattern.ok()) {
    const bool has_short_name = pattern.error_arg().starts_with("(?<");
    return fmt::format("not a valid RE2 expression: {}{}", pattern.error(),
                       has_short_name ? "; name a group as (?P<loss>...), and use no look-behind" : "");
  }
  for (const char* name : {"step", "loss"}) {
    if (!pattern.NamedCapturingGroups().contains(name)) {
      return fmt::format(R"(the pattern has no group named "{}"; it needs both a step and a loss, as in )"
                         R"('step (?P<step>\d+) loss (?P<loss>\S+)')",
                         name);
    }
  }
  return std::nullopt;
}

Value value_of(std::string_view text) { return metrics::parse_number(text).value_or(Value(text)); }

Value step_of(std::string text) {
  static const RE2 kThousands(R"(\s*\d{1,3}(,\d{3})+\s*)");
  if (text.find(',') != std::string::npos && RE2::FullMatch(text, kThousands)) std::erase(text, ',');
  return value_of(text);
}

}  // namespace

void check_log_pattern(const Node& node) {
  if (const auto fault = fault_of(RE2(node.text(), RE2::Quiet))) node.fail(*fault);
}

std::vector<LoggedLoss> metrics::match_lines(const Content& content, const std::string& pattern,
                                             const std::string& file) {
  static const RE2 kTerminalCode(R"(\x1b\[[0-?]*[ -/]*[@-~])");
  const RE2 expression(pattern, RE2::Quiet);
  if (const auto fault = fault_of(expression)) throw PlacedError({file}, "metrics_pattern: " + *fault);
  std::vector<re2::StringPiece> groups(expression.NumberOfCapturingGroups() + 1);
  const re2::StringPiece& step_text = groups[expression.NamedCapturingGroups().at("step")];
  const re2::StringPiece& loss_text = groups[expression.NamedCapturingGroups().at("loss")];

  std::vector<LoggedLoss> losses;
  int last_line = 0;
  std::string text;
  for (Lines lines(content, "\r\n"); const auto line = lines.next();) {
    if (line->offset < content.from || line->text.empty()) continue;
    text = line->text;
    if (text.find('\x1b') != std::string::npos) RE2::GlobalReplace(&text, kTerminalCode, "");
    if (!expression.Match(text, 0, text.size(), RE2::UNANCHORED, groups.data(),
                          static_cast<int>(groups.size())))
      continue;
    if (step_text.empty() || loss_text.empty()) continue;
    const Value step = step_of({step_text.data(), step_text.size()});
    const Value loss = value_of({loss_text.data(), loss_text.size()});
    for (const auto& [name, fault] :
         {std::pair{"step", fault_as_step(step)}, {"loss", fault_as_loss(loss)}}) {
      if (fault)
        throw PlacedError({file, line->number}, fmt::format("the {} of metrics_pattern: {}", name, *fault));
    }
    const LoggedLoss row = logged_loss(step, loss);
    // Whether a bar shows a new step beside the old loss depends on the clock, so its last drawing counts.
    if (!losses.empty() && losses.back().step == row.step &&
        (last_line == line->number || Value(losses.back().loss) == Value(row.loss)))
      losses.pop_back();
    losses.push_back(row);
    last_line = line->number;
  }
  return losses;
}

}  // namespace ckptcheck
