#pragma once

#include <string_view>

#include "harness/tree/finding.h"
#include "harness/tree/tree.h"

namespace ckptcheck {

// Guesses from the words of a checkpoint's key which part of the state it belongs to.
Component component_of_key(std::string_view whole_key);

// The same guess, knowing the leaf: a tensor that nothing else claims is a weight, and a scalar is not.
Component component_of(std::string_view key, const Leaf& leaf);

// A key's runs of letters, in lower case.
Words words_in(std::string_view key);

// "the optimizer's state": the subject of a sentence.
std::string_view describe(Component component);
// What goes wrong in training when a resume loses this part, and what to do about it.
std::string_view harm_of_losing(Component component);
std::string_view remedy_for_losing(Component component);

}  // namespace ckptcheck
