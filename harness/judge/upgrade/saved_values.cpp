#include "harness/judge/upgrade/saved_values.h"

#include <algorithm>
#include <cmath>

#include "harness/formats/hash.h"
#include "harness/judge/live_state.h"

namespace ckptcheck {
namespace {

using enum Component;

std::string hash_shown(const Value& shown) {
  const std::string* text = shown.as<std::string>();
  return text != nullptr ? text->substr(text->rfind(' ') + 1) : "";
}

// PyTorch's optimizers save their state as "state/INDEX/NAME".
bool is_saved_by_index(std::string_view key) {
  const std::vector<std::string_view> parts = split_after(key, "/");
  return std::ranges::adjacent_find(parts, [](std::string_view table, std::string_view index) {
           return table == "state/" && index.ends_with('/') && is_digits(index.substr(0, index.size() - 1));
         }) != parts.end();
}

using Visit = std::function<void(Component, const std::string&, const Value&)>;

void visit_tensors(const State& state, const Visit& visit) {
  for (const Component component : {kWeights, kBuffers, kOptimizer, kEma}) {
    if (!state.contains(component)) continue;
    for (const auto& [key, leaf] : state.at(component)) visit(component, key, std::get<Value>(leaf));
  }
}

// The latest of those that the files hold the most of.
std::optional<Look> look_at_the_save(const Trace& trace, const TensorsByHash& files) {
  std::vector<Look> looks = trace.looks;
  if (trace.end) looks.push_back({trace.steps.size(), trace.end->state});
  std::optional<Look> best;
  int most = 1;
  for (Look& look : looks) {
    int found = 0;
    visit_tensors(look.state, [&](Component, const std::string&, const Value& shown) {
      found += files.find(shown) ? 1 : 0;
    });
    if (found < most) continue;
    most = found;
    best = std::move(look);
  }
  return best;
}

double squared_gap(double actual, double expected) {
  if (actual == expected || (std::isnan(actual) && std::isnan(expected))) return 0;
  return std::isfinite(actual - expected) ? (actual - expected) * (actual - expected) : HUGE_VAL;
}

std::optional<double> distance_of_tensors(const Tensor& actual, const Tensor& expected) {
  constexpr std::uint64_t kPiece = 1 << 16;
  const auto is_usable = [](const Tensor& each) {
    return each.has_values && !each.opaque && is_decodable(each.dtype);
  };
  if (!is_usable(actual) || !is_usable(expected) || actual.shape != expected.shape ||
      parts_of(actual.dtype) != parts_of(expected.dtype))
    return std::nullopt;
  // A double does not hold every integer.
  if (!is_floating(expected.dtype) && actual.dtype == expected.dtype)
    return same_bits(actual, expected) ? 0 : 1;

  std::vector<std::byte> buffer;
  const auto numbers = [&](const Tensor& tensor, std::uint64_t first, std::uint64_t count) {
    std::vector<double> decoded(count * parts_of(tensor.dtype));
    decode_all(tensor.dtype, tensor.read_elements(first, count, buffer), decoded.data());
    return decoded;
  };
  double squares = 0;
  for (std::uint64_t first = 0; first < expected.elements(); first += kPiece) {
    const std::uint64_t count = std::min(kPiece, expected.elements() - first);
    const std::vector<double> own = numbers(actual, first, count);
    const std::vector<double> usual = numbers(expected, first, count);
    for (std::size_t i = 0; i < own.size(); ++i) squares += squared_gap(own[i], usual[i]);
  }
  return std::sqrt(squares);
}

}  // namespace

Contents saved_files(const Record& run, const std::set<std::string>& others) {
  Contents all;
  if (run.last_save) all = run.files.at(*run.last_save).open(run.files.at(*run.last_save).logs);
  for (const std::string& path : others) {
    const auto file = run.files.find(path);
    if (file != run.files.end() && !file->second.is_checkpoint)
      all.tree.merge(file->second.open(file->second.logs).tree);
  }
  return all;
}

TensorsByHash::TensorsByHash(const Tree& files) {
  for (const auto& [key, leaf] : files) {
    const auto* tensor = std::get_if<Tensor>(&leaf);
    if (tensor != nullptr && tensor->has_values && !tensor->opaque)
      by_hash_.emplace(hash_of(*tensor), std::pair(key, *tensor));
  }
}

std::optional<Tensor> TensorsByHash::find(const Value& shown) const {
  const std::optional<Shape> shape = shape_shown(shown);
  for (auto [each, end] = by_hash_.equal_range(hash_shown(shown)); each != end; ++each) {
    if (!shape || each->second.second.shape == *shape) return each->second.second;
  }
  return std::nullopt;
}

Words TensorsByHash::keys_of(const Value& shown) const {
  Words keys;
  for (auto [each, end] = by_hash_.equal_range(hash_shown(shown)); each != end; ++each)
    keys.push_back(each->second.first);
  return keys;
}

std::optional<Shape> shape_shown(const Value& shown) {
  const std::string text = shown.as<std::string>() != nullptr ? *shown.as<std::string>() : "";
  const std::size_t open = text.find('[');
  const std::size_t close = text.find("] ");
  if (open >= close || close == std::string::npos) return std::nullopt;
  Shape shape;
  for (const std::string_view part :
       split_after(std::string_view(text).substr(open + 1, close - open - 1), " ")) {
    const std::string digits(part.substr(0, part.find(',')));
    if (!is_digits(digits) || digits.size() > 12) return std::nullopt;
    shape.push_back(std::stoll(digits));
  }
  return shape;
}

Parameters parameters_of(const Trace& trace) {
  Parameters names;
  visit_tensors(trace.start ? trace.start->state : State{},
                [&](Component component, const std::string& key, const Value&) {
                  if (component == kWeights || component == kBuffers) names.insert(key);
                });
  return names;
}

SavedValues saved_values(const Record& run, const std::set<std::string>& others) {
  Contents files = saved_files(run, others);
  SavedValues values{std::move(files.tree), run.last_save ? run.files.at(*run.last_save).step : std::nullopt,
                     files.damage};
  if (!run.is_probed()) return values;
  const TensorsByHash by_hash(values.tree);
  const std::optional<Look> look = look_at_the_save(*run.trace, by_hash);
  std::erase_if(values.tree, [](const auto& entry) { return is_saved_by_index(entry.first); });
  if (!look) return values;

  values.updates = look->updates;
  Tree named;
  visit_tensors(look->state, [&](Component component, const std::string& key, const Value& shown) {
    const std::optional<Tensor> tensor = by_hash.find(shown);
    if (!tensor) return;
    named.emplace(label_of(component, key), *tensor);
    // The probe knows an EMA by its name, which may change, so the file's key stays too.
    for (const std::string& same : component == kEma ? Words{} : by_hash.keys_of(shown))
      values.tree.erase(same);
  });
  named.merge(values.tree);
  values.tree = std::move(named);
  return values;
}

bool is_a_measurement(const std::string& shown) {
  constexpr std::size_t kFewestCharacters = 8;
  return !shown.starts_with('"') && shown.find('.') != std::string::npos && shown.size() >= kFewestCharacters;
}

bool is_float(const Leaf& leaf) {
  const auto* tensor = std::get_if<Tensor>(&leaf);
  return tensor != nullptr ? is_floating(tensor->dtype) : std::get<Value>(leaf).as<double>() != nullptr;
}

std::optional<double> distance(const Leaf& actual, const Leaf& expected) {
  if (actual.index() != expected.index()) return std::nullopt;
  if (const auto* tensor = std::get_if<Tensor>(&actual))
    return distance_of_tensors(*tensor, std::get<Tensor>(expected));
  const auto& own = std::get<Value>(actual);
  const auto& usual = std::get<Value>(expected);
  const auto is_counted = [](const Value& each) {
    return each.is_number() || each.as<BigInteger>() != nullptr;
  };
  if (is_float(actual) || is_float(expected)) {
    if (own.is_number() && usual.is_number()) return std::sqrt(squared_gap(own.number(), usual.number()));
  } else if (own.as<bool>() != nullptr ? usual.as<bool>() != nullptr : is_counted(own) && is_counted(usual)) {
    return own == usual ? 0 : 1;
  }
  // A best score that was never set.
  return own.is_null() && is_counted(usual) ? std::optional(HUGE_VAL) : std::nullopt;
}

}  // namespace ckptcheck
