#pragma once

#include "harness/tree/text.h"
#include "harness/tree/value.h"

// Reading the JSON object of a run, from which every report file is made.
namespace ckptcheck {

// Each gives an empty value if the key is absent. A number comes as its text.
const Value& field_of(const Value& table, std::string_view key);
std::string text_of(const Value& table, std::string_view key);
const Value::List& items_of(const Value& table, std::string_view key);
const Value::Table& fields_of(const Value& table, std::string_view key);
Words texts_of(const Value& table, std::string_view key);

// A case's name; but a PASS whose cut moved is named after the cut that was tested, and says which was not.
std::string label_of(const Value& result);
// A phrase for each cut that moved.
Words moved_cuts_of(const Value& result);

bool needs_attention(const Value& result);

struct RootCause {
  const Value* finding;
  std::vector<const Value*> cases;
};

// The report's `causes` and then its `obstacles`, each with at least one case. A classification has neither
// field, and gives its first finding.
std::vector<RootCause> root_causes(const Value& report);

// "140 passed, 2 failed, 1 skipped".
std::string counts_of(const Value& report);
// "62 of 63 faults caught, 60 diagnosed"; empty without a matrix.
std::string faults_of(const Value& report);
// What to say of a fault that was not caught.
std::string escape_of(const Value& fault);
// "step 7, component rng, key counter".
std::string whereabouts(const Value& finding);
// "FILE:LINE".
std::string place_of(const Value& finding);

// A finding's labelled parts, from `why` to `log`. Some have several lines.
std::vector<std::pair<std::string, std::string>> details_of(const Value& finding);

// What a case's verdict does not cover.
Words limits_of(const Value& result);

}  // namespace ckptcheck
