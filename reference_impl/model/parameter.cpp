#include "reference_impl/model/parameter.h"

#include <cmath>
#include <numbers>
#include <set>

#include "reference_impl/backend/formulas.h"

namespace ckptcheck::reference {

Parameters distinct(const Parameters& parameters) {
  Parameters kept;
  std::set<const Parameter*> seen;
  for (const NamedParameter& each : parameters) {
    if (seen.insert(each.parameter.get()).second) kept.push_back(each);
  }
  return kept;
}

std::shared_ptr<Parameter> Initializer::allocate(const Shape& shape, std::int64_t count) const {
  return std::make_shared<Parameter>(Parameter{shape, {backend_, count}, {backend_, count}});
}

std::shared_ptr<Parameter> Initializer::matrix(int rows, int columns) {
  const std::int64_t count = std::int64_t{rows} * columns;
  auto parameter = allocate({rows, columns}, count);
  std::vector<float> values(count + 3);
  for (std::int64_t i = 0; i < count; i += 4) {
    const RandomBits bits = random_bits(random_, kInitStream, i / 4);
    for (int pair = 0; pair < 4; pair += 2) {  // Box-Muller
      const double radius = deviation_ * std::sqrt(-2 * std::log((bits.word[pair] + 1.0) * 0x1p-32));
      const double angle = 2 * std::numbers::pi * bits.word[pair + 1] * 0x1p-32;
      values[i + pair] = static_cast<float>(radius * std::cos(angle));
      values[i + pair + 1] = static_cast<float>(radius * std::sin(angle));
    }
  }
  ++random_.counter;
  parameter->value.write(std::span(values).first(count));
  return parameter;
}

std::shared_ptr<Parameter> Initializer::ones(int count) {
  auto parameter = allocate({count}, count);
  parameter->value.write(std::vector<float>(count, 1.0F));
  return parameter;
}

}  // namespace ckptcheck::reference
