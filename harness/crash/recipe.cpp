#include "harness/crash/recipe.h"

#include <algorithm>

#include "harness/tree/error.h"
#include "harness/tree/text.h"

namespace ckptcheck::crash {
namespace {

// In the order of the enum.
const Words& loss_names() {
  static const Words kNames{"undone", "lost",    "emptied",   "cut",    "zeroed",
                            "holed",  "deleted", "truncated", "flipped"};
  return kNames;
}

// Takes the text up to the separator, and that too.
std::string_view take(std::string_view& text, char separator) {
  const std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), head.size() + 1));
  return head;
}

}  // namespace

std::string Recipe::text() const {
  std::string text = fmt::format("{}{}", after, torn ? ",torn" : "");
  for (const Loss& loss : losses) {
    text += fmt::format(",{}={}", loss_names().at(static_cast<std::size_t>(loss.kind)), loss.subject);
    if (loss.kind >= Loss::Kind::kTruncated) text += fmt::format(":{}", loss.amount);
  }
  return text;
}

Recipe read_recipe(std::string_view text) {
  const auto number = [text](std::string_view digits) {
    constexpr std::size_t kMostDigits = 18;
    if (!is_digits(digits) || digits.size() > kMostDigits)
      throw Error("the state \"{}\": expected a number, found \"{}\"", text, digits);
    return std::stoull(std::string(digits));
  };
  std::string_view rest = text;
  Recipe recipe{number(take(rest, ','))};
  while (!rest.empty()) {
    std::string_view item = take(rest, ',');
    if (item == "torn") {
      recipe.torn = true;
      continue;
    }
    const std::string_view name = take(item, '=');
    const auto kind = std::find(loss_names().begin(), loss_names().end(), name);
    if (kind == loss_names().end())
      throw Error("the state \"{}\": unknown word \"{}\"; {}", text, name, suggest(name, loss_names()));
    Loss& loss = recipe.losses.emplace_back(
        Loss{static_cast<Loss::Kind>(kind - loss_names().begin()), number(take(item, ':'))});
    if (loss.kind >= Loss::Kind::kTruncated || !item.empty()) loss.amount = number(item);
  }
  return recipe;
}

}  // namespace ckptcheck::crash
