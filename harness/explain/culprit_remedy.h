#pragma once

#include "harness/judge/judgement.h"

namespace ckptcheck {

// Chooses the remedy by what became of the value: never saved, saved and never loaded, loaded and then
// overwritten, or loaded into a copy. The fact `fate` says which. With `keeps_remedy`, that is added to the
// finding's own.
void add_remedy(Finding& finding, const Culprit& culprit, const Trial& trial, bool keeps_remedy);

// A line of the user's code in the probe's notes. It has no file if they lack that key.
Place place_in(const Value& notes, std::string_view key);
// "train.py:41".
std::string short_place(const Place& place);

}  // namespace ckptcheck
