#pragma once

#include "harness/case/case_file.h"
#include "harness/expect/evidence.h"

namespace ckptcheck {

const ExpectationKinds& expectation_kinds();

// `read_cases` of a file, with those kinds.
std::vector<Case> read_case_file(const fs::path& file, const std::string& name, const Axes& axes = {});

namespace expect {

Check adapts_to(const Node& table, Scope& scope);
Check agrees_with(const Node& table, Scope& scope);
Check complains(const Node& table, Scope& scope);
Check continues(const Node& table, Scope& scope);
Check continues_pin(const Node& table, Scope& scope);  // what `continues` is if it names a pin
Check differs_from(const Node& table, Scope& scope);
Check fails(const Node& table, Scope& scope);
Check forwards(const Node& table, Scope& scope);
Check has_keys(const Node& table, Scope& scope);
Check leaves(const Node& table, Scope& scope);
Check keeps_its_save(const Node& table, Scope& scope);
Check no_keys(const Node& table, Scope& scope);
Check no_values(const Node& table, Scope& scope);
Check rejects(const Node& table, Scope& scope);
Check restores(const Node& table, Scope& scope);
Check resumes_samples_of(const Node& table, Scope& scope);
Check saves_after(const Node& table, Scope& scope);
Check same_as(const Node& table, Scope& scope);
Check starts_after_step(const Node& table, Scope& scope);
Check status(const Node& table, Scope& scope);
Check survives(const Node& table, Scope& scope);
Check values(const Node& table, Scope& scope);

}  // namespace expect
}  // namespace ckptcheck
