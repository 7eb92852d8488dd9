#include "harness/compare/compare.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <mutex>

#include "harness/tree/layout.h"
#include "harness/tree/packed.h"

namespace ckptcheck {
namespace {

using Kind = Difference::Kind;

struct Pair {
  const std::string& key;
  const Tensor& actual;
  const Tensor& expected;
};

// PyTorch's optimizers count their steps in floats.
bool is_step_count(const Pair& pair) {
  const auto is_whole = [](const Tensor& tensor) {
    return std::floor(tensor.numbers()[0]) == tensor.numbers()[0];
  };
  return pair.key.ends_with("step") && pair.actual.elements() == 1 && is_whole(pair.actual) &&
         is_whole(pair.expected);
}

// A few whole rows of a large transposed matrix take a tiny read for each column. A piece of a band of
// columns is nearly square, so both sides read it in long runs.
struct Band {
  std::size_t pair;
  std::int64_t begin = 0, width = 0;  // columns; a width of 0 stands for the whole tensor
};

constexpr std::int64_t kBandColumns = 1024;

bool is_read_in_bands(const Pair& pair) {
  constexpr std::uint64_t kFewestRows = 256;
  const Tensor& tensor = pair.actual;
  return (has_scattered_rows(tensor) || has_scattered_rows(pair.expected)) && !is_packed(tensor.dtype) &&
         !is_packed(pair.expected.dtype) && tensor.shape.back() > kBandColumns &&
         tensor.elements() / tensor.shape.back() >= kFewestRows;
}

Tally tally_band(const Pair& pair, const Band& band, const Tolerance& tolerance, const Piece& piece,
                 Buffers& buffers) {
  if (band.width == 0)
    return tally_of(pair.actual, pair.expected, is_step_count(pair) ? Tolerance{} : tolerance, piece,
                    buffers);
  const auto columns = [&](const Tensor& tensor) {
    return sliced(tensor, tensor.shape.size() - 1, band.begin, band.width);
  };
  Tally tally = tally_of(columns(pair.actual), columns(pair.expected), tolerance, piece, buffers);
  tally.first = tally.first / band.width * pair.actual.shape.back() + band.begin + tally.first % band.width;
  return tally;
}

std::vector<Tally> tally_all(const std::vector<Pair>& pairs, const Tolerance& tolerance, const Meter& meter) {
  std::vector<Job> jobs;
  std::vector<Band> bands;
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    const auto add = [&](const Band& band, std::uint64_t elements) {
      bands.push_back(band);
      jobs.push_back(
          {elements, std::max(pairs[i].actual.bytes_in(elements), pairs[i].expected.bytes_in(elements))});
    };
    const std::uint64_t elements = pairs[i].actual.elements();
    if (!is_read_in_bands(pairs[i])) {
      add({i}, elements);
      continue;
    }
    const std::int64_t columns = pairs[i].actual.shape.back();
    for (std::int64_t begin = 0; begin < columns; begin += kBandColumns) {
      const std::int64_t width = std::min(kBandColumns, columns - begin);
      add({i, begin, width}, elements / columns * width);
    }
  }
  std::vector<Tally> tallies(pairs.size());
  std::mutex mutex;
  const auto work = [&](const Piece& piece, Buffers& buffers) {
    const Band& band = bands[piece.job];
    const Pair& pair = pairs[band.pair];
    try {
      const Tally tally = tally_band(pair, band, tolerance, piece, buffers);
      const std::lock_guard lock(mutex);
      tallies[band.pair].add(tally);
    } catch (const Error& error) {
      throw Error("{} (while reading \"{}\")", error.what(), pair.key);
    }
  };
  for_each_piece(jobs, work, meter);
  return tallies;
}

Difference mismatch(Kind kind, const std::string& key, const Leaf& actual, const Leaf& expected) {
  return {kind, key, fmt::format("is {} instead of {}", brief(actual), brief(expected))};
}

std::optional<Difference> judge(const Pair& pair, const Tally& tally, const Tolerance& tolerance) {
  const auto& [key, actual, expected] = pair;
  Difference difference{Kind::kValues, key, "", tally.absolute, tally};
  if (actual.dtype != expected.dtype) {
    difference.kind = Kind::kDtype;
    difference.detail = mismatch(Kind::kDtype, key, actual, expected).detail;
  } else if (tally.misfits > 0 && expected.opaque) {
    difference.detail = fmt::format("differs in {} of {} bytes, from byte {} on", tally.misfits,
                                    expected.elements(), tally.first);
    difference.largest = 0;
  } else if (tally.misfits > 0) {
    difference.detail =
        fmt::format("differs in {} of {} values, by up to {:.3g}; {} is {} instead of {}", tally.misfits,
                    expected.elements(), tally.absolute, show_shape(index_of(expected, tally.first)),
                    show_element(actual, tally.first), show_element(expected, tally.first));
  } else {
    const auto error = tally.gap_squares > 0
                           ? static_cast<double>(std::sqrt(tally.gap_squares / tally.expected_squares))
                           : 0;
    if (error <= tolerance.relative_l2.value_or(0)) return std::nullopt;
    difference.detail =
        fmt::format("has a relative L2 error of {:.3g}, above {}", error, *tolerance.relative_l2);
  }
  return difference;
}

std::optional<Difference> compare_scalars(const std::string& key, const Value& actual, const Value& expected,
                                          const Tolerance& tolerance) {
  const bool numbers = actual.is_number() && expected.is_number();
  const bool tolerant = numbers && !tolerance.is_bitwise() &&
                        (actual.as<double>() != nullptr || expected.as<double>() != nullptr);
  if (!tolerant && actual == expected) return std::nullopt;
  Difference difference = mismatch(Kind::kValues, key, actual, expected);
  if (!numbers) return difference;
  const auto as_tensor = [](double number) {
    return Tensor::from_bytes(DType::kF64, {}, std::as_bytes(std::span(&number, 1)));
  };
  const Tensor a = as_tensor(actual.number());
  const Tensor b = as_tensor(expected.number());
  Buffers buffers;
  const Tally tally = tally_of(a, b, tolerant ? tolerance : Tolerance{}, {0, 0, 1}, buffers);
  difference.largest = tally.absolute;
  return !tolerant || judge({key, a, b}, tally, tolerance) ? std::optional(difference) : std::nullopt;
}

// Calls `visit` with each key in order, and with each side's leaf or null. It takes no look-ups, which miss
// the cache in a large tree.
template <typename Visit>
void side_by_side(const Tree& actual, const Tree& expected, const Visit& visit) {
  auto a = actual.begin();
  auto b = expected.begin();
  while (a != actual.end() || b != expected.end()) {
    const int order = a == actual.end() ? 1 : b == expected.end() ? -1 : a->first.compare(b->first);
    visit(order <= 0 ? a->first : b->first, order <= 0 ? &a->second : nullptr,
          order >= 0 ? &b->second : nullptr);
    if (order <= 0) ++a;
    if (order >= 0) ++b;
  }
}

Difference one_sided(const std::string& key, const Leaf* actual) {
  if (actual == nullptr) return {Kind::kMissing, key, "is missing"};
  return {Kind::kExtra, key, fmt::format("is unexpected ({})", brief(*actual))};
}

// Of two runs that are each in order.
Differences merged(Differences differences, std::ptrdiff_t first_run) {
  const auto by_key = [](const Difference& a, const Difference& b) { return a.key < b.key; };
  std::inplace_merge(differences.begin(), differences.begin() + first_run, differences.end(), by_key);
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
  side_by_side(actual, expected, [&](const std::string& key, const Leaf* a, const Leaf* b) {
    if (a == nullptr || b == nullptr) differences.push_back(one_sided(key, a));
  });
  return differences;
}

Differences compare(const Tree& actual, const Tree& expected, const Tolerance& tolerance,
                    const Meter& meter) {
  Differences differences;
  const auto add = [&](std::optional<Difference> difference) {
    if (difference) differences.push_back(std::move(*difference));
  };
  std::vector<Pair> pairs;
  side_by_side(actual, expected, [&](const std::string& key, const Leaf* a, const Leaf* b) {
    const auto* tensor = std::get_if<Tensor>(a);
    const auto* other = std::get_if<Tensor>(b);
    if (a == nullptr || b == nullptr) {
      add(one_sided(key, a));
    } else if (tensor == nullptr && other == nullptr) {
      add(compare_scalars(key, std::get<Value>(*a), std::get<Value>(*b), tolerance));
    } else if (tensor == nullptr || other == nullptr) {
      add(mismatch(Kind::kType, key, *a, *b));
    } else if (can_tally(*tensor, *other)) {
      pairs.push_back({key, *tensor, *other});
    } else {
      add(mismatch(tensor->shape != other->shape ? Kind::kShape : Kind::kDtype, key, *a, *b));
    }
  });
  const std::ptrdiff_t unread = std::ssize(differences);
  const std::vector<Tally> tallies = tally_all(pairs, tolerance, meter);
  for (std::size_t i = 0; i < pairs.size(); ++i) add(judge(pairs[i], tallies[i], tolerance));
  return merged(std::move(differences), unread);
}

bool same_bits(const Tensor& a, const Tensor& b) {
  if (a.dtype != b.dtype || a.shape != b.shape) return false;
  std::atomic<bool> same = true;
  const auto check = [&](const Piece& piece, Buffers& buffers) {
    if (!same || piece.count == 0) return;
    const auto bytes = a.read_elements(piece.first, piece.count, buffers[0]);
    if (std::memcmp(bytes.data(), b.read_elements(piece.first, piece.count, buffers[1]).data(),
                    bytes.size()) != 0)
      same = false;
  };
  Buffers probes;
  check({0, 0, std::min<std::uint64_t>(a.elements(), kLargestBlock)}, probes);
  if (same && a.elements() > kLargestBlock) for_each_piece({{a.elements(), a.byte_size()}}, check);
  return same;
}

std::string brief(const Leaf& leaf) {
  const auto* tensor = std::get_if<Tensor>(&leaf);
  return tensor != nullptr && tensor->opaque ? counted(tensor->shape[0], "byte") : shortened(show(leaf), 80);
}

Shape index_of(const Tensor& tensor, std::uint64_t position) {
  Shape index(tensor.shape.size());
  for (std::size_t dim = index.size(); dim-- > 0; position /= tensor.shape[dim])
    index[dim] = static_cast<std::int64_t>(position % tensor.shape[dim]);
  return index;
}

std::string show_element(const Tensor& tensor, std::uint64_t position) {
  const std::size_t block = block_of(tensor.dtype);
  std::vector<std::byte> bytes;
  tensor.read_elements(position / block * block, block, bytes);
  if (!is_decodable(tensor.dtype))
    return fmt::format("block {:08x}", static_cast<std::uint32_t>(std::hash<std::string_view>{}(
                                           {reinterpret_cast<const char*>(bytes.data()), bytes.size()})));
  if (tensor.dtype == DType::kI64) return std::to_string(load<std::int64_t>(bytes.data()));
  if (tensor.dtype == DType::kU64) return std::to_string(load<std::uint64_t>(bytes.data()));
  std::array<double, kLargestBlock> numbers{};
  decode_all(tensor.dtype, bytes, numbers.data());
  // A float's own shortest spelling is enough to tell it from its neighbours.
  const bool narrow = is_floating(tensor.dtype) && part_type(tensor.dtype) != DType::kF64;
  const auto text = [&](double number) {
    return narrow ? fmt::format("{}", static_cast<float>(number)) : fmt::format("{}", number);
  };
  return parts_of(tensor.dtype) > 1 ? fmt::format("({}, {})", text(numbers[0]), text(numbers[1]))
                                    : text(numbers.at(position % block));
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
