#include "harness/audit/draws.h"

#include <random>

#include "harness/tree/packed.h"

namespace ckptcheck::audit {
namespace {

// What the Mersenne Twister hands out for a word of its state.
std::uint32_t tempered(std::uint32_t word) {
  using Twister = std::mt19937;
  word ^= word >> Twister::tempering_u;
  word ^= (word << Twister::tempering_s) & Twister::tempering_b;
  word ^= (word << Twister::tempering_t) & Twister::tempering_c;
  return word ^ (word >> Twister::tempering_l);
}

}  // namespace

// A CUDA generator's state is its seed and its offset. The CPU's starts with its seed, two flags, the index
// of its next word and its words, each in 8 bytes.
std::optional<Draws> draws_of(const Tensor& state) {
  constexpr std::uint64_t kWords = std::mt19937::state_size, kMostBlocks = 2048;
  const std::string type = state.show();
  if (type != "U8[16]" && type != "U8[5056]") return std::nullopt;
  const std::vector<std::byte> bytes = state.bytes();
  const auto field = [&](std::size_t index) { return load<std::uint64_t>(bytes.data(), index); };
  if (type == "U8[16]") return Draws{field(0), field(1)};
  const auto seed = static_cast<std::uint32_t>(field(0));
  if (field(3) == seed) return Draws{field(0), 0};
  std::mt19937 twister(seed);
  for (std::uint64_t block = 0; block < kMostBlocks; ++block, twister.discard(kWords - 2)) {
    const std::array outputs{twister(), twister()};
    if (outputs[0] == tempered(field(3)) && outputs[1] == tempered(field(4)))
      return Draws{field(0), block * kWords + field(2)};
  }
  return std::nullopt;
}

}  // namespace ckptcheck::audit
