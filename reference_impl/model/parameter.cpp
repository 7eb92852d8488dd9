#include "reference_impl/model/parameter.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <set>

#include "harness/tree/parallel.h"
#include "reference_impl/backend/formulas.h"

namespace ckptcheck::reference {

Tensor live_tensor(const Parameter& parameter) {
  Tensor floats = live_tensor(parameter.value, parameter.shape);
  if (parameter.dtype == DType::kF32) return floats;
  constexpr std::size_t kHalf = sizeof(float) / 2;
  const auto upper_halves = [floats](std::uint64_t first, std::span<std::byte> into) {
    std::vector<std::byte> wide;
    floats.read_elements(first, into.size() / kHalf, wide);
    for (std::size_t at = 0; at < into.size(); at += kHalf)
      std::copy_n(&wide[2 * at + kHalf], kHalf, &into[at]);
  };
  return {parameter.dtype, parameter.shape, [upper_halves](std::uint64_t offset, std::span<std::byte> into) {
            read_in_units(kHalf, offset, into, upper_halves);
          }};
}

Parameters distinct(const Parameters& parameters) {
  Parameters kept;
  std::set<const Parameter*> seen;
  for (const NamedParameter& each : parameters) {
    if (seen.insert(each.parameter.get()).second) kept.push_back(each);
  }
  return kept;
}

Parameters trainable(const Parameters& parameters) {
  Parameters kept = distinct(parameters);
  std::erase_if(kept, [](const NamedParameter& each) { return !each.parameter->trainable; });
  return kept;
}

std::shared_ptr<Parameter> Initializer::allocate(const Shape& shape, std::int64_t count) const {
  return std::make_shared<Parameter>(Parameter{shape, {backend_, count}, {backend_, count}});
}

std::shared_ptr<Parameter> Initializer::matrix(int rows, int columns) {
  const std::int64_t count = std::int64_t{rows} * columns;
  auto parameter = allocate({rows, columns}, count);
  std::vector<float> values(count + 3);
  const auto groups = static_cast<std::uint64_t>(count + 3) / 4;
  for_each_piece({{groups, groups * sizeof(RandomBits)}}, [&](const Piece& piece, Buffers& /*buffers*/) {
    for (std::uint64_t group = piece.first; group < piece.first + piece.count; ++group) {
      const RandomBits bits = random_bits(rng_, kInitStream, group);
      for (int pair = 0; pair < 4; pair += 2) {  // Box-Muller
        const double radius = deviation_ * std::sqrt(-2 * std::log((bits.word[pair] + 1.0) * 0x1p-32));
        const double angle = 2 * std::numbers::pi * bits.word[pair + 1] * 0x1p-32;
        values[4 * group + pair] = static_cast<float>(radius * std::cos(angle));
        values[4 * group + pair + 1] = static_cast<float>(radius * std::sin(angle));
      }
    }
  });
  ++rng_.counter;
  parameter->value.write(std::span(values).first(count));
  return parameter;
}

std::shared_ptr<Parameter> Initializer::ones(int count) {
  auto parameter = allocate({count}, count);
  parameter->value.write(std::vector<float>(count, 1.0F));
  return parameter;
}

std::shared_ptr<Parameter> Initializer::buffer(int count) {
  auto parameter = allocate({count}, count);
  parameter->value.write(std::vector<float>(count));
  parameter->trainable = false;
  return parameter;
}

}  // namespace ckptcheck::reference
