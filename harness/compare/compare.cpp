#include "harness/compare/compare.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace ckptcheck {
namespace {

using Kind = Difference::Kind;

// Gathers how two sequences of numbers differ.
class Tally {
 public:
  explicit Tally(const Tolerance& tolerance) : tolerance_(tolerance) {}

  void add(std::uint64_t index, double actual, double expected, bool same_bits) {
    const bool finite = std::isfinite(actual) && std::isfinite(expected);
    const double gap = finite ? std::abs(actual - expected) : 0;
    bool fits = same_bits;
    if (!tolerance_.is_bitwise()) {
      const bool by_element = tolerance_.rtol || tolerance_.atol;
      const double allowed = tolerance_.atol.value_or(0) + tolerance_.rtol.value_or(0) * std::abs(expected);
      fits = finite ? !by_element || gap <= allowed : actual == expected;
    }
    if (!fits && misfits_++ == 0) first_ = fmt::format("[{}] is {} instead of {}", index, actual, expected);
    largest_ = std::max(largest_, gap);
    if (finite) {
      gap_squares_ += static_cast<long double>(gap) * gap;
      expected_squares_ += static_cast<long double>(expected) * expected;
    }
  }

  std::optional<Difference> result(const std::string& key, std::uint64_t count) const {
    if (misfits_ > 0) {
      return Difference{
          Kind::kValues, key,
          fmt::format("differs in {} of {} values, by up to {:.3g}; {}", misfits_, count, largest_, first_),
          largest_};
    }
    if (!tolerance_.relative_l2 || gap_squares_ == 0) return std::nullopt;
    const auto error = static_cast<double>(std::sqrt(gap_squares_ / expected_squares_));
    if (error <= *tolerance_.relative_l2) return std::nullopt;
    return Difference{
        Kind::kValues, key,
        fmt::format("has a relative L2 error of {:.3g}, above {}", error, *tolerance_.relative_l2), largest_};
  }

 private:
  Tolerance tolerance_;
  std::uint64_t misfits_ = 0;
  std::string first_;
  double largest_ = 0;
  long double gap_squares_ = 0;  // wide enough for the square of any double
  long double expected_squares_ = 0;
};

std::optional<Difference> compare_tensors(const std::string& key, const Tensor& actual,
                                          const Tensor& expected, const Tolerance& asked) {
  const Tolerance tolerance = is_floating(actual.dtype) ? asked : Tolerance{};
  const std::size_t width = size_of(actual.dtype) / parts_of(actual.dtype);
  Tally tally(tolerance);
  std::vector<std::byte> other;
  std::uint64_t offset = 0;
  actual.stream([&](std::span<const std::byte> chunk) {
    other.resize(chunk.size());
    expected.read(offset, other);
    const bool settled = tolerance.is_bitwise() && std::memcmp(chunk.data(), other.data(), chunk.size()) == 0;
    for (std::size_t at = 0; !settled && at < chunk.size(); at += width) {
      tally.add((offset + at) / width, decode(actual.dtype, &chunk[at]), decode(actual.dtype, &other[at]),
                std::memcmp(&chunk[at], &other[at], width) == 0);
    }
    offset += chunk.size();
  });
  return tally.result(key, offset / width);
}

std::string brief(const Leaf& leaf) {
  constexpr std::size_t kLongest = 80;
  const std::string text = show(leaf);
  return text.size() > kLongest ? text.substr(0, kLongest) + "..." : text;
}

std::optional<Difference> compare_leaves(const std::string& key, const Leaf& actual, const Leaf& expected,
                                         const Tolerance& tolerance) {
  const auto differ = [&](Kind kind, double largest = 0) {
    return Difference{kind, key, fmt::format("is {} instead of {}", brief(actual), brief(expected)), largest};
  };
  if (actual.index() != expected.index()) return differ(Kind::kLayout);
  if (const auto* tensor = std::get_if<Tensor>(&actual)) {
    const auto& other = std::get<Tensor>(expected);
    if (tensor->dtype != other.dtype || tensor->shape != other.shape) return differ(Kind::kLayout);
    return compare_tensors(key, *tensor, other, tolerance);
  }
  const auto& a = std::get<Value>(actual);
  const auto& b = std::get<Value>(expected);
  if (!a.is_number() || !b.is_number()) return a == b ? std::nullopt : std::optional(differ(Kind::kValues));
  Tally tally(a.as<double>() != nullptr || b.as<double>() != nullptr ? tolerance : Tolerance{});
  tally.add(0, a.number(), b.number(), a == b);
  const auto result = tally.result(key, 1);
  return result ? std::optional(differ(Kind::kValues, result->largest)) : std::nullopt;
}

Differences sorted(Differences differences) {
  std::sort(differences.begin(), differences.end(),
            [](const Difference& a, const Difference& b) { return a.key < b.key; });
  return differences;
}

}  // namespace

Tolerance read_tolerance(const Node& table) {
  const auto bound = [&](std::string_view key) {
    const auto node = table.find(key);
    return node ? std::optional(node->number(0)) : std::nullopt;
  };
  return {bound("rtol"), bound("atol"), bound("relative_l2")};
}

Differences compare_keys(const Tree& actual, const Tree& expected) {
  Differences differences;
  for (const auto& [key, leaf] : expected) {
    if (!actual.contains(key)) differences.push_back({Kind::kMissing, key, "is missing"});
  }
  for (const auto& [key, leaf] : actual) {
    if (!expected.contains(key))
      differences.push_back({Kind::kExtra, key, fmt::format("is unexpected ({})", brief(leaf))});
  }
  return sorted(std::move(differences));
}

Differences compare(const Tree& actual, const Tree& expected, const Tolerance& tolerance) {
  Differences differences = compare_keys(actual, expected);
  for (const auto& [key, leaf] : actual) {
    const auto other = expected.find(key);
    if (other == expected.end()) continue;
    if (auto difference = compare_leaves(key, leaf, other->second, tolerance))
      differences.push_back(std::move(*difference));
  }
  return sorted(std::move(differences));
}

std::string summarise(const Differences& differences) {
  const auto others = std::ssize(differences) - 1;
  return differences.front().text() +
         (others > 0 ? fmt::format(" (and {})", counted(others, "more key")) : "");
}

Value facts_of(const Differences& differences) {
  constexpr std::size_t kListed = 20;
  Value::List listed;
  for (const Difference& each : std::span(differences).first(std::min(kListed, differences.size()))) {
    listed.emplace_back(Value::Table{{"key", each.key}, {"detail", each.detail}});
  }
  return Value::Table{{"differing_keys", differences.size()}, {"differences", listed}};
}

}  // namespace ckptcheck
