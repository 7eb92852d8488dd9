#pragma once

#include "harness/formats/region.h"

namespace ckptcheck::pickle {

// Where one instruction lies. Its operand follows its code and any count of the operand's bytes.
struct Instruction {
  std::uint8_t code;
  std::uint64_t begin, operand, end;
};

Instruction pass_instruction(Cursor& in);

// Passes over a pickle that starts at the cursor, building nothing, and throws an Error if it has more
// instructions than our limit.
void require_bounded_length(Cursor in);

}  // namespace ckptcheck::pickle
