#include "harness/report/style.h"

#include <unistd.h>

#include <array>
#include <cstdlib>

#include "harness/formats/json.h"
#include "harness/secrets/secrets.h"

namespace ckptcheck {
namespace {

void put(const std::string& text, std::FILE* stream) { std::fwrite(text.data(), 1, text.size(), stream); }

Words last_lines(const Value& list) {
  constexpr std::ptrdiff_t kShown = 10;
  const Value::List& items = *list.as<Value::List>();
  Words lines(std::ssize(items) > kShown ? 1 : 0, "...");
  for (auto item = items.end() - std::min(kShown, std::ssize(items)); item != items.end(); ++item)
    lines.push_back(*item->as<std::string>());
  return lines;
}

std::string finding_text(const Finding& finding, bool in_full) {
  const std::string place = finding.place.file.empty() ? "" : finding.place.text() + ": ";
  std::string text = fmt::format("  {}\n", printable(place + finding.message));
  if (!in_full) return text;
  if (finding.step) text += labelled("step", std::to_string(*finding.step));
  if (finding.component) text += labelled("component", name_of(*finding.component));
  if (finding.rank) text += labelled("rank", std::to_string(*finding.rank));
  text += labelled("key", finding.key.value_or("")) + labelled("why", finding.why) +
          labelled("remedy", finding.remedy) + labelled("remains", finding.remains);
  if (const Value* operations = finding.facts.find("operations"))
    text += labelled("operations", last_lines(*operations));
  for (const std::string_view label : {"resume", "rebuild", "command", "log"}) {
    const Value* fact = finding.facts.find(label);
    Words lines;
    for (const std::string_view line :
         split_after(fact != nullptr ? std::string_view(*fact->as<std::string>()) : "", "\n"))
      lines.emplace_back(line.substr(0, line.find('\n')));
    text += labelled(label, lines);
  }
  return text;
}

}  // namespace

bool is_terminal(std::FILE* stream) {
  const char* kind = std::getenv("TERM");
  return isatty(fileno(stream)) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

bool wants_colour() {
  const char* off = std::getenv("NO_COLOR");
  return is_terminal(stdout) && (off == nullptr || *off == '\0');
}

void print(const std::string& text, std::FILE* stream) { put(known_secrets().masked_text(text), stream); }

std::string json_text(Value object, const Words& verbatim) {
  return to_json(known_secrets().masked(std::move(object), verbatim), 2) + "\n";
}

void print_json(Value object, const Words& verbatim) { put(json_text(std::move(object), verbatim), stdout); }

void print_error(const std::string& message) { print("error: " + printable(message) + "\n", stderr); }

void show_status(std::FILE* stream, const std::string& text) {
  // Wrapping is off meanwhile, so that a long line can still be erased.
  if (is_terminal(stream))
    put(fmt::format("\r\033[K\033[?7l{}\033[?7h", known_secrets().masked_text(text)), stream);
  std::fflush(stream);
}

std::string badge(Status status, bool colour, std::size_t width) {
  constexpr std::array kColours{31, 31, 33, 32, 36};  // in the order of the enum
  const std::string text = fmt::format("{:<{}}", name_of(status), width);
  return colour ? fmt::format("\033[1;{}m{}\033[0m", kColours.at(static_cast<std::size_t>(status)), text)
                : text;
}

std::string labelled(std::string_view label, std::string_view text) {
  return text.empty() ? "" : fmt::format("    {:<11}{}\n", label, printable(text));
}

std::string labelled(std::string_view label, const Words& lines, std::size_t most) {
  std::string text;
  for (std::size_t i = 0; i < std::min(most, lines.size()); ++i)
    text += labelled(text.empty() ? label : "", lines[i]);
  return lines.size() > most ? text + labelled("", fmt::format("... and {} more", lines.size() - most))
                             : text;
}

std::string findings_text(const Findings& findings, std::size_t in_full, std::size_t most) {
  std::string text;
  for (std::size_t i = 0; i < std::min(most, findings.size()); ++i)
    text += finding_text(findings[i], i < in_full);
  return findings.size() > most ? text + fmt::format("  ... and {} more\n", findings.size() - most) : text;
}

}  // namespace ckptcheck
