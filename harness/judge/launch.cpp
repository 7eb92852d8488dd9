#include "harness/judge/launch.h"

#include <algorithm>
#include <charconv>

namespace ckptcheck {
namespace {

constexpr std::string_view kOut = "{out}";

std::string with_placeholder(std::string text, const Record& run) {
  return run.live.empty() ? text : replaced(std::move(text), run.live.native(), kOut);
}

std::string text_of(const Value* value) {
  if (value == nullptr) return "";
  return value->as<std::string>() != nullptr ? *value->as<std::string>() : value->show();
}

Words command_of(const Record& run) {
  Words words;
  for (const std::string& word : run.command) words.push_back(with_placeholder(word, run));
  return words;
}

// A script may keep a word whole, the value after its `=`, or the path or the name of its checkpoint.
Words given_to(const Record& run) {
  Words words = command_of(run);
  for (const std::string& word : command_of(run)) {
    if (const std::size_t equals = word.find('='); equals != std::string::npos)
      words.push_back(word.substr(equals + 1));
  }
  if (run.resumed_from) {
    words.push_back(with_placeholder(*run.resumed_from, run));
    words.push_back(run.resumed_from->filename());
  }
  std::sort(words.begin(), words.end());
  return words;
}

bool is_number(std::string_view word) {
  double number = 0;
  return !word.empty() && std::from_chars(word.begin(), word.end(), number).ptr == word.end();
}

bool all_among(const Words& words, const Words& known) {
  return std::all_of(words.begin(), words.end(),
                     [&](const std::string& word) { return contains(known, word); });
}

bool is_true(const Words& words) { return words.size() == 1 && contains({"true", "True"}, words.front()); }

bool is_unset(const Words& words) { return all_among(words, {"null", "None", "false", "False"}); }

std::string parent_of(const std::string& key) { return key.substr(0, key.rfind('/') + 1); }

Words list_at(const Contents& contents, const std::string& parent) {
  Words items;
  while (const Value* item = contents.scalar(parent + std::to_string(items.size())))
    items.push_back(text_of(item));
  return items;
}

}  // namespace

Contents without_folder(Contents contents, const Record& run) {
  Tree tree;
  for (auto& [key, leaf] : contents.tree) {
    if (auto* value = std::get_if<Value>(&leaf); value != nullptr && value->as<std::string>() != nullptr)
      *value = with_placeholder(*value->as<std::string>(), run);
    const std::string plain = with_placeholder(key, run);
    if (plain != key) contents.labels[plain] = contents.label(key);
    tree.emplace_hint(tree.end(), plain, std::move(leaf));
  }
  contents.tree = std::move(tree);
  return contents;
}

LaunchRule::LaunchRule(const Record& writer, const Record& control, const Contents& actual,
                       const Contents& expected, const Contents* at_cut)
    : actual_(actual),
      expected_(expected),
      at_cut_(at_cut),
      command_(command_of(writer)),
      usual_command_(command_of(control)),
      cut_(writer.resumes && !control.resumes ? std::optional(writer.start) : std::nullopt) {
  const Words own = given_to(writer);
  const Words usual = given_to(control);
  std::ranges::set_difference(own, usual, std::back_inserter(own_));
  std::ranges::set_difference(usual, own, std::back_inserter(usual_));
  std::ranges::set_intersection(own, usual, std::back_inserter(shared_));
}

std::vector<TextChange> LaunchRule::unexplained(const std::string& key) const {
  const Value* own = actual_.scalar(key);
  const Value* usual = expected_.scalar(key);
  if (is_in_argument_list(key)) return {};
  const std::string actual = text_of(own);
  const std::string expected = text_of(usual);
  const Value* earlier = at_cut_ != nullptr ? at_cut_->scalar(key) : nullptr;
  const auto is_string = [](const Value* value) {
    return value != nullptr && value->as<std::string>() != nullptr;
  };

  if (!is_string(own) || !is_string(usual)) {
    const auto word = [](const std::string& text) { return text.empty() ? Words{} : Words{text}; };
    const TextChange change{0, 1, word(actual), word(expected), actual, expected};
    const bool are_scalars = (own != nullptr || !actual_.tree.contains(key)) &&
                             (usual != nullptr || !expected_.tree.contains(key));
    Setting setting{.among_arguments = are_scalars && is_among_arguments(key)};
    if (at_cut_ != nullptr) setting.is_constant = text_of(earlier) == expected;
    return are_scalars && explains(change, setting) ? std::vector<TextChange>{} : std::vector{change};
  }

  Words echoed = words_of(expected, shared_);
  std::erase_if(echoed, [&](const std::string& word) { return !contains(shared_, word); });
  const bool among_arguments =
      is_among_arguments(key) || (echoed.size() >= 2 && !std::ranges::all_of(echoed, is_number));
  const std::vector<TextChange> moved = text_changes(text_of(earlier), expected);
  std::vector<TextChange> changes = text_changes(actual, expected, own_);
  std::erase_if(changes, [&](const TextChange& change) {
    return explains(change, {at_cut_ != nullptr ? std::optional(!overlaps(change, moved)) : std::nullopt,
                             among_arguments});
  });
  return changes;
}

bool LaunchRule::explains(const TextChange& change, const Setting& setting) const {
  const Words& actual = change.actual;
  const Words& expected = change.expected;
  // A number may equal a word of the command by chance.
  const bool is_numeric = !actual.empty() && std::ranges::all_of(actual, is_number);
  const bool is_constant = setting.is_constant.value_or(!is_numeric || setting.among_arguments);
  const bool is_given = all_among(actual, own_) || (is_true(actual) && contains(own_, "true"));
  const bool was_given = all_among(expected, usual_) || contains(usual_, change.expected_text);

  if (actual.empty())
    return expected.empty() ? change.actual_text.find_first_not_of("'\"") == std::string::npos &&
                                  change.expected_text.find_first_not_of("'\"") == std::string::npos
                            : was_given && !std::ranges::all_of(expected, is_number);
  if (is_given && was_given && (!is_numeric || setting.among_arguments)) return true;
  // Which of its checkpoints a run points to is state, even if the resumed one points to its own.
  if (is_given && is_constant && change.expected_text.find(kOut) == std::string::npos &&
      !change.before.ends_with(std::string(kOut) + "/"))
    return true;

  // Scripts note in their saved arguments that they resumed, and where.
  if (!is_constant || !cut_ || actual.size() != 1) return false;
  if (is_unset(expected) && actual.front() == std::to_string(*cut_)) return true;
  return setting.among_arguments &&
         ((is_true(actual) && is_unset(expected)) ||
          (is_position(actual.front()) && (is_unset(expected) || all_among(expected, {"-1", "0", "1"}))));
}

// The step of the cut, or a counter at the top of its checkpoint, such as the epoch; or the one after.
bool LaunchRule::is_position(const std::string& word) const {
  const auto is = [&](std::int64_t count) {
    return word == std::to_string(count) || word == std::to_string(count + 1);
  };
  if (is(cut_.value())) return true;
  return at_cut_ != nullptr && std::ranges::any_of(at_cut_->tree, [&](const auto& entry) {
           const auto* value = std::get_if<Value>(&entry.second);
           const auto* count = value != nullptr ? value->template as<std::int64_t>() : nullptr;
           return count != nullptr && *count < INT64_MAX && is(*count) &&
                  std::ranges::count(entry.first, '/') <= 1 &&
                  text_of(value) != text_of(expected_.scalar(entry.first));
         });
}

// A table holds the arguments if it has two words of the command, and not only numbers.
bool LaunchRule::is_among_arguments(const std::string& key) const {
  const std::string table = parent_of(key);
  const auto [known, is_new] = argument_tables_.try_emplace(table);
  if (!is_new) return known->second;
  Words echoed;
  const Tree& tree = expected_.tree;
  for (auto at = tree.lower_bound(table); at != tree.end() && at->first.starts_with(table); ++at) {
    const std::string text = text_of(std::get_if<Value>(&at->second));
    if (at->first.find('/', table.size()) == std::string::npos && contains(shared_, text))
      echoed.push_back(text);
  }
  return known->second = echoed.size() >= 2 && !std::ranges::all_of(echoed, is_number);
}

// Each side has words of its own command, as sys.argv does, and they differ only as the commands do.
bool LaunchRule::is_in_argument_list(const std::string& key) const {
  if (!is_digits(key.substr(key.rfind('/') + 1))) return false;
  const auto ends = [&](const Contents& contents, const Words& command) {
    if (contents.tree.contains(parent_of(key) + std::to_string(command.size()))) return false;
    // A tuple may hold state beside such words.
    if (contents.tree.contains(key) &&
        (contents.scalar(key) == nullptr || !contains(command, text_of(contents.scalar(key)))))
      return false;
    const Words list = list_at(contents, parent_of(key));
    // The script's own name may be spelt out in full.
    const auto others =
        std::ranges::count_if(list, [&](const std::string& word) { return !contains(command, word); });
    return list.size() >= 2 && !std::ranges::all_of(list, is_number) &&
           others <= (contains(command, list.front()) ? 0 : 1);
  };
  if (!ends(actual_, command_) || !ends(expected_, usual_command_)) return false;

  const auto shared_in = [&](Words words) {
    std::erase_if(words, [&](const std::string& word) {
      return !contains(shared_, word) || contains(own_, word) || contains(usual_, word);
    });
    return words;
  };
  const Words own = shared_in(list_at(actual_, parent_of(key)));
  const Words usual = shared_in(list_at(expected_, parent_of(key)));
  return shared_in(command_) == shared_in(usual_command_) ? own == usual
                                                          : std::ranges::is_permutation(own, usual);
}

}  // namespace ckptcheck
