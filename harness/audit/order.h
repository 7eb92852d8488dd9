#pragma once

#include "harness/audit/row.h"

// Which checkpoint is the later. A copy loses the files' times, so they decide last.
namespace ckptcheck::audit {

// For two that were opened, whatever their names are like.
bool is_later(const Row& a, const Row& b);

// Each of these takes one series, and leaves the oldest first.
void sort_by_name(Rows& series);
// Moves only those that were opened, and only if their contents give an order.
void sort_by_contents(Rows& series);

// Whether `newest`, the last by name that could be opened, shows that the numbers in the names rise with
// training.
bool names_give_order(const Rows& series, const Row& newest);

// Gives each snapshot the step and the epoch that only its name shows, and each row the step to display.
void assign_steps(const Rows& series);

}  // namespace ckptcheck::audit
