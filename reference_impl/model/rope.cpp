#include "reference_impl/model/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace ckptcheck::reference {
namespace {

// Llama 3 slows the long waves by `factor`, leaves the short ones, and blends between.
double llama3_scale(const Node& rope, double frequency, double factor) {
  const double low = rope.at("low_freq_factor").number(0);
  const double high = rope.at("high_freq_factor").number(std::nextafter(low, low + 1));
  const double turns =
      rope.at("original_max_position_embeddings").number(1) * frequency / (2 * std::numbers::pi);
  const double kept = std::clamp((turns - low) / (high - low), 0.0, 1.0);
  return kept + (1 - kept) / factor;
}

}  // namespace

std::vector<float> rope_frequencies(const Node& rope, int head_width) {
  const std::string type = rope.at("rope_type").one_of({"default", "linear", "llama3"});
  if (const auto part = rope.find("partial_rotary_factor")) part->number(1, 1);
  const double theta = rope.at("rope_theta").number(1);
  const double factor = type == "default" ? 1 : rope.at("factor").number(1);
  std::vector<float> frequencies;
  for (int pair = 0; pair < head_width / 2; ++pair) {
    const double plain = std::pow(theta, -2.0 * pair / head_width);
    frequencies.push_back(
        static_cast<float>(plain * (type == "llama3" ? llama3_scale(rope, plain, factor) : 1 / factor)));
  }
  return frequencies;
}

std::vector<float> rope_table(const std::vector<float>& frequencies, int length) {
  const std::size_t half = frequencies.size();
  std::vector<float> table(2 * half * length);
  for (std::size_t position = 0; position < static_cast<std::size_t>(length); ++position) {
    for (std::size_t pair = 0; pair < half; ++pair) {
      // Rounded to float first, as transformers does.
      const double angle = static_cast<float>(position) * frequencies[pair];
      table[2 * half * position + pair] = static_cast<float>(std::cos(angle));
      table[2 * half * position + half + pair] = static_cast<float>(std::sin(angle));
    }
  }
  return table;
}

}  // namespace ckptcheck::reference
