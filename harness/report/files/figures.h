#pragma once

#include "harness/report/files/markup.h"
#include "harness/tree/value.h"

// The figures of the page, each from the JSON field of its name.
namespace ckptcheck {

void draw_divergence(const Element& parent, const Value& divergence);
void draw_crash(const Element& parent, const Value& crash);
void draw_dispositions(const Element& parent, const Value::List& dispositions);
void draw_run(const Element& parent, const Value& run);  // one of an audit's `curves`
void draw_faults(const Element& parent, const Value::List& faults);

// The page's script fills the table from the JSON that this returns, which it finds under `id`.
std::string draw_keys(const Element& parent, const Value& keys, const std::string& id);

}  // namespace ckptcheck
