#pragma once

#include "harness/tree/text.h"

// Where two strings differ, so that a path or a date in one excuses nothing beside it.
namespace ckptcheck {

struct TextChange {
  std::size_t begin = 0, end = 0;  // the control's tokens that are replaced
  Words actual, expected;          // the words on each side, without their punctuation
  std::string actual_text, expected_text;
  std::string before;  // the control's text that leads up to it, on its line
};

// Each of `whole` is one word wherever `actual` has it.
std::vector<TextChange> text_changes(std::string_view actual, std::string_view expected,
                                     const Words& whole = {});

// Whether `others`, which are changes of the same control, touch all that this one does.
bool is_covered(const TextChange& change, const std::vector<TextChange>& others);
bool overlaps(const TextChange& change, const std::vector<TextChange>& others);

// The words of a string, as above.
Words words_of(std::string_view text, const Words& whole);

}  // namespace ckptcheck
