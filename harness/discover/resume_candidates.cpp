#include "harness/discover/resume_candidates.h"

#include <re2/re2.h>

#include <algorithm>

#include "harness/compare/component.h"
#include "harness/formats/disk.h"
#include "harness/launch/log.h"

namespace ckptcheck {
namespace {

using Source = ProgramOption::Source;

bool speaks_of_resuming(const std::string& text) {
  static const RE2 kWords("(?i)resum|continu[ei]|restart|restor|recover");
  return RE2::PartialMatch(text, kWords);
}

bool is_yes_or_no(const ProgramOption& option) {
  return option.is_switch || option.value.as<bool>() != nullptr;
}

bool names_a_step(const ProgramOption& option) {
  return is_named(option, {"epoch", "step", "iter", "iteration"});
}

constexpr int kNamedSo = 100;
constexpr int kLoads = 50;

// An interval or a length would be positive.
int likelihood_of_a_number(const ProgramOption& option) {
  if (option.value.number() > 0 || !names_a_step(option) ||
      is_named(option, {"save", "warmup", "every", "decay"}))
    return 0;
  return is_named(option, {"ckpt", "checkpoint", "chkpt", "snapshot", "load", "reload"}) ? kLoads - 5 : 5;
}

// How likely it is to resume a run, or 0.
int likelihood_of(const ProgramOption& option) {
  if (option.value == true ||
      is_named(option, {"no", "ignore", "skip", "reset", "gradient", "activation", "callback"}))
    return 0;
  const int own_word = option.is_guess ? -5 : 0;
  if (speaks_of_resuming(option.name) || std::ranges::any_of(option.choices, speaks_of_resuming))
    return kNamedSo + 10 + own_word - (option.value.is_number() ? 5 : 0);
  if (option.source == Source::kSubcommand) return 0;
  if (option.value.is_number()) return likelihood_of_a_number(option);
  const int described = speaks_of_resuming(option.help) ? 30 : 0;
  if (is_named(option,
               {"save", "every", "interval", "steps", "freq", "keep", "limit", "enable", "format", "hub"}))
    return 0;
  if (is_named(option, {"ckpt", "checkpoint", "chkpt", "snapshot", "load", "reload"}))
    return kLoads + described;
  const bool may_warm_start =
      is_named(option, {"init", "pretrained", "weights", "from", "state"}) && !is_yes_or_no(option);
  return described + (may_warm_start ? 10 : 0);
}

bool names_a_run_folder(const ProgramOption& option) {
  return option.value.is_null() && !option.is_switch && option.source != Source::kSubcommand &&
         is_named(option, {"dir", "folder", "out", "output", "outdir", "logdir", "workdir", "run", "exp",
                           "experiment", "name", "version", "id"}) &&
         !is_named(option, {"data", "dataset", "cache", "model", "tokenizer", "config"});
}

std::string run_folder_for(const ProgramOption& option) {
  return is_named(option, {"name", "version", "id"}) ? "{run_name}" : "{run_folder}";
}

// Each is given with what it costs in likelihood.
std::vector<std::pair<Value, int>> values_for(const ProgramOption& option, const CheckpointShape& shape) {
  if (option.is_switch) return {{true, 2}};
  // False may also stand for no path.
  if (is_yes_or_no(option)) return {{true, 0}, {"{checkpoint}", 12}};
  if (option.value.is_number() && names_a_step(option)) return {{"{number}", 0}, {"{next_number}", 1}};
  if (option.value.is_number()) return {{"{number}", 0}, {"1", 20}, {"{next_number}", 21}};
  std::vector<std::pair<Value, int>> values;
  for (const std::string& choice : option.choices) {
    if (speaks_of_resuming(choice) || contains({"auto", "latest", "last", "must", "allow"}, choice))
      values.emplace_back(choice, speaks_of_resuming(choice) ? 0 : 2);
  }
  const bool wants_folder = is_named(option, {"dir", "folder", "run"}) && shape.members.empty();
  values.emplace_back("{checkpoint}", 1);
  values.emplace_back("{checkpoint_folder}", wants_folder ? 0 : 15);
  if (likelihood_of(option) < kLoads) return values;
  if (names_a_step(option)) values.insert(values.end(), {{"{number}", 3}, {"{next_number}", 4}});
  for (const std::string& member : shape.members)
    values.emplace_back("{checkpoint}/" + with_braces_doubled(member), 20);
  if (shape.run_folder_varies) values.insert(values.end(), {{"{run_folder}", 16}, {"{run_name}", 25}});
  if (likelihood_of(option) >= kNamedSo)
    values.insert(values.end(), {{"{number}", 30}, {true, 31}, {"latest", 35}});
  return values;
}

std::string text_of(const Value& value, Source source) {
  if (const auto* text = value.as<std::string>()) return *text;
  return source == Source::kEnvironment ? "1" : source == Source::kVariable ? "True" : "true";
}

void add_words(Words& command, const Words& words, const std::string& before) {
  if (const auto script = inline_script_of(command)) {
    // They go to the last program that is a script, before any redirection or pipe.
    static const RE2 kUpToItsEnd(R"((?s)(.*(?:\.py|\.sh|\s-m)\b.*?)\s*(?:\d?>|[|;&]).*)");
    std::string start = command[*script];
    RE2::FullMatch(command[*script], kUpToItsEnd, &start);
    std::string quoted;
    for (const std::string& word : words) quoted += " '" + replaced(word, "'", "'\\''") + "'";
    command[*script].insert(start.size(), quoted);
  } else {
    command.insert(before.empty() ? command.end() : std::ranges::find(command, before), words.begin(),
                   words.end());
  }
}

void add_variable(Words& command, const std::string& assignment) {
  if (fs::path(command.front()).filename() != "env") command.insert(command.begin(), "env");
  const auto program = std::find_if(command.begin() + 1, command.end(), [](const std::string& word) {
    return word.find('=') == std::string::npos && !word.starts_with('-');
  });
  command.insert(program, assignment);
}

// False if this cannot be combined with what it has.
bool set_option(WayToResume& way, const ProgramOption& option, const Value& value) {
  const std::string text = text_of(value, option.source);
  std::string shown;
  if (option.source == Source::kConfig) {
    if (way.config) return false;
    way.config = {{option.file, option.name}, value};
    shown = fmt::format("{} = {} in {}", option.name, text, option.file.filename().string());
  } else if (option.source == Source::kEnvironment) {
    add_variable(way.command, shown = option.name + "=" + text);
  } else {
    const Words words = option.is_switch ? Words{option.name} : words_setting(option, text);
    add_words(way.command, words, option.before);
    shown = join(words, " ");
  }
  way.options.push_back(option.name);
  way.shown += (way.shown.empty() ? "" : " ") + shown;
  return true;
}

class Candidates {
 public:
  Candidates(const Words& command, const std::vector<ProgramOption>& options, const CheckpointShape& shape)
      : command_(as_pattern(command)), options_(options), shape_(shape) {}

  std::vector<WayToResume> list() && {
    for (const ProgramOption& option : options_) {
      if (is_overridden(option)) continue;
      const int likelihood = likelihood_of(option);
      if (likelihood > 0)
        option.source == Source::kSubcommand ? add_subcommand(option, likelihood)
                                             : add_option(option, likelihood);
      // A script that resumes by itself must be sent to the same folder again.
      if (shape_.run_folder_varies && names_a_run_folder(option))
        add(unchanged(false), option, run_folder_for(option), 45);
    }
    if (shape_.run_folder_varies && has(Source::kHydra))
      add(unchanged(false), hydra_folder(), "{run_folder}", 46);

    std::vector<WayToResume> ways;
    for (auto& [likelihood, way] : sorted_) {
      if (std::ranges::none_of(ways, [&](const WayToResume& each) { return each.shown == way.shown; }))
        ways.push_back(way);
    }
    return ways;
  }

 private:
  static ProgramOption hydra_folder() { return {.source = Source::kHydra, .name = "hydra.run.dir"}; }

  WayToResume unchanged(bool is_named_so) const { return {.command = command_, .is_named_so = is_named_so}; }

  bool has(Source source) const {
    return std::ranges::any_of(options_, [&](const ProgramOption& each) { return each.source == source; });
  }

  // The command line can set the keys of these libraries' files.
  bool is_overridden(const ProgramOption& option) const {
    return option.source == Source::kConfig && (has(Source::kHydra) || has(Source::kDotlist));
  }

  void add(WayToResume way, const ProgramOption& option, const Value& value, int likelihood) {
    if (set_option(way, option, value)) sorted_.emplace(likelihood, std::move(way));
  }

  void add_option(const ProgramOption& option, int likelihood) {
    const WayToResume plain = unchanged(likelihood >= kNamedSo);
    for (const auto& [value, cost] : values_for(option, shape_)) {
      add(plain, option, value, likelihood - cost);
      const bool names_no_path =
          value == true || (cost <= 2 && placeholders_in(*value.as<std::string>()).empty());
      WayToResume way = plain;
      if (plain.is_named_so && names_no_path && (is_yes_or_no(option) || value != true) &&
          set_option(way, option, value))
        add_with_a_place(way, likelihood - 10);
    }
  }

  // A switch may need a second option that says from where.
  void add_with_a_place(const WayToResume& way, int likelihood) {
    for (const ProgramOption& other : options_) {
      if (is_overridden(other) || !other.value.is_null() || other.is_switch ||
          other.source == Source::kSubcommand)
        continue;
      if (likelihood_of(other) >= kLoads) add(way, other, "{checkpoint}", likelihood);
      if (shape_.run_folder_varies && names_a_run_folder(other))
        add(way, other, run_folder_for(other), likelihood - 1);
    }
    if (shape_.run_folder_varies && has(Source::kHydra))
      add(way, hydra_folder(), "{run_folder}", likelihood - 1);
  }

  // Its own options are not known, since its parser has not run.
  void add_subcommand(const ProgramOption& option, int likelihood) {
    const std::vector<Words> endings{{},
                                     {"{checkpoint}"},
                                     {"{checkpoint_folder}"},
                                     {"--checkpoint", "{checkpoint}"},
                                     {"--ckpt", "{checkpoint}"}};
    const auto word = std::ranges::find(command_, option.before);
    if (word == command_.end()) return;
    for (const bool keeps_options : {true, false}) {
      for (const Words& ending : endings) {
        Words own{option.name};
        own.insert(own.end(), ending.begin(), ending.end());
        WayToResume way{join(own, " ") + (keeps_options ? "" : " alone"), {command_.begin(), word}, {}, true};
        way.command.insert(way.command.end(), own.begin(), own.end());
        if (keeps_options) way.command.insert(way.command.end(), word + 1, command_.end());
        if (keeps_options || word + 1 != command_.end()) sorted_.emplace(likelihood--, std::move(way));
      }
    }
  }

  Words command_;
  const std::vector<ProgramOption>& options_;
  const CheckpointShape& shape_;
  std::multimap<int, WayToResume, std::greater<>> sorted_;
};

bool is_a_shell(const std::string& word) {
  return contains({"sh", "bash", "dash", "zsh"}, fs::path(word).filename().string());
}

// Its name and its text.
std::optional<std::pair<std::string, std::string>> shell_script_of(const Words& command,
                                                                   const fs::path& folder) {
  constexpr std::uint64_t kLargest = 1 << 20;
  static const RE2 kShebang(R"(^#![^\n]*sh\b)");
  for (std::size_t i = 0; i < command.size(); ++i) {
    const fs::path file = folder / command[i];
    if (size_now(file) == 0 || size_now(file) > kLargest || is_binary(file)) continue;
    std::string text = read_file(file);
    if ((i > 0 && is_a_shell(command[i - 1])) || RE2::PartialMatch(text, kShebang))
      return std::pair(command[i], std::move(text));
  }
  return std::nullopt;
}

}  // namespace

bool is_named(const ProgramOption& option, const Words& words) {
  const Words own = words_in(option.name.substr(option.name.rfind('.') + 1));
  return std::ranges::any_of(own, [&](const std::string& word) { return contains(words, word); });
}

std::string shown_name(const ProgramOption& option) {
  return option.source == Source::kConfig
             ? fmt::format("{} in {}", option.name, option.file.filename().string())
             : option.name;
}

Words words_setting(const ProgramOption& option, const std::string& value) {
  if (option.source == Source::kFlag) return {option.name, value};
  if (option.source == Source::kVariable) return {fmt::format("--{}={}", option.name, value)};
  if (option.source != Source::kHydra) return {option.name + "=" + value};
  // Hydra's grammar refuses a path with an equals sign, unless it is quoted.
  const bool is_a_path = value.starts_with("{checkpoint") || value.starts_with("{run_");
  return {fmt::format("{}{}={}", option.is_guess ? "++" : "", option.name,
                      is_a_path ? "\"" + value + "\"" : value)};
}

std::optional<std::size_t> inline_script_of(const Words& command) {
  for (std::size_t i = 2; i < command.size(); ++i) {
    if (is_a_shell(command[i - 2]) && command[i - 1].starts_with('-') && command[i - 1].ends_with('c'))
      return i;
  }
  return std::nullopt;
}

std::vector<ProgramOption> shell_variables(const Words& command, const fs::path& folder) {
  static const RE2 kVariable(R"(\$\{?([A-Za-z_]\w*))");
  const auto script = shell_script_of(command, folder);
  std::vector<ProgramOption> options;
  re2::StringPiece rest = script ? re2::StringPiece(script->second) : "";
  for (std::string name; RE2::FindAndConsume(&rest, kVariable, &name);)
    options.push_back({.source = Source::kEnvironment, .name = name});
  return options;
}

std::optional<std::string> script_that_drops_arguments(const Words& command, const fs::path& folder) {
  static const RE2 kArguments(R"(\$\{?[@*1-9])");
  const auto script = shell_script_of(command, folder);
  return script && !RE2::PartialMatch(script->second, kArguments) ? std::optional(script->first)
                                                                  : std::nullopt;
}

std::vector<WayToResume> with_a_start(const WayToResume& way, const std::vector<ProgramOption>& options) {
  std::vector<WayToResume> ways;
  for (const ProgramOption& option : options) {
    const bool is_a_start = option.value.is_number() && option.value.number() <= 1 &&
                            is_named(option, {"start", "starting", "initial", "begin"}) &&
                            names_a_step(option) && option.source != Source::kVariable;
    for (const char* value : {"{number}", "{next_number}", "{step}"}) {
      WayToResume told = way;
      told.is_named_so = false;
      told.is_told_its_step = true;
      if (is_a_start && set_option(told, option, value)) ways.push_back(std::move(told));
    }
  }
  return ways;
}

std::vector<WayToResume> with_a_companion(const WayToResume& way, const std::vector<ProgramOption>& options,
                                          const Words& companions) {
  std::vector<WayToResume> ways;
  for (const ProgramOption& option : options) {
    if (likelihood_of(option) < kLoads || contains(way.options, option.name) || option.value.is_number() ||
        option.source == Source::kSubcommand || option.is_guess)
      continue;
    for (const Value& value :
         is_yes_or_no(option) ? Value::List{true} : Value::List(companions.begin(), companions.end())) {
      WayToResume longer = way;
      if (set_option(longer, option, value)) ways.push_back(std::move(longer));
    }
  }
  return ways;
}

WayToResume by_appending(const Words& command, const Words& words) {
  WayToResume way{join(words, " "), as_pattern(command), {}, true};
  add_words(way.command, words, "");
  return way;
}

std::vector<WayToResume> resume_candidates(const Words& command, const std::vector<ProgramOption>& options,
                                           const CheckpointShape& shape) {
  return Candidates(command, options, shape).list();
}

}  // namespace ckptcheck
