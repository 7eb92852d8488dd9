#include "harness/formats/pickle/length.h"

#include <utility>

#include "harness/tree/limits.h"

namespace ckptcheck::pickle {
namespace {

enum class Operand { kNone, kOne, kTwo, kFour, kEight, kShort, kLong, kHuge, kLine, kTwoLines };

constexpr std::array<Operand, 256> kOperands = [] {
  using enum Operand;
  std::array<Operand, 256> operands{};
  for (const auto& [operand, codes] : {std::pair<Operand, std::string_view>{kOne, "Kqh\x80\x82"},
                                       {kTwo, "M\x83"},
                                       {kFour, "Jrj\x84"},
                                       {kEight, "G\x95"},
                                       {kShort, "CU\x8a\x8c"},
                                       {kLong, "XBT\x8b"},
                                       {kHuge, "\x8d\x8e\x96"},
                                       {kLine, "ILFVSPpg"},
                                       {kTwoLines, "ci"}}) {
    for (const char code : codes) operands.at(static_cast<unsigned char>(code)) = operand;
  }
  return operands;
}();

// Moves past what tells the size of an operand, and gives the bytes that are left of it.
std::uint64_t take_size(Operand operand, Cursor& in) {
  using enum Operand;
  switch (operand) {
    case kNone:
      return 0;
    case kOne:
      return 1;
    case kTwo:
      return 2;
    case kFour:
      return 4;
    case kEight:
      return 8;
    case kShort:
      return in.number<std::uint8_t>();
    case kLong:
      return in.number<std::uint32_t>();
    case kHuge:
      return in.number<std::uint64_t>();
    case kTwoLines:
      in.skip(in.line_size());
      break;
    case kLine:
      break;
  }
  return in.line_size();
}

}  // namespace

Instruction pass_instruction(Cursor& in) {
  const std::uint64_t begin = in.position();
  const auto code = in.number<std::uint8_t>();
  const std::uint64_t size = take_size(kOperands.at(code), in);
  in.skip(size);
  return {code, begin, in.position() - size, in.position()};
}

void require_bounded_length(Cursor in) {
  // An instruction makes at most one key. One that only numbers the result of another goes with that.
  bool numbered = true;
  for (std::uint64_t count = 0; count <= kMostKeys;) {
    const auto code = in.number<std::uint8_t>();
    if (code == '.') return;
    const bool numbers = code == 'p' || code == 'q' || code == 'r' || code == 0x94;
    if (std::exchange(numbered, numbers) || !numbers) ++count;
    in.skip(take_size(kOperands.at(code), in));
  }
  in.region().fail(in.position(),
                   fmt::format("the pickle has more than {} instructions, which is our limit", kMostKeys));
}

}  // namespace ckptcheck::pickle
