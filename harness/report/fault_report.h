#pragma once

#include "harness/suite/fault_matrix.h"

// What `run --faults` adds to a report.
namespace ckptcheck {

std::string matrix_heading();
// Names every case that caught it if `in_full`, and otherwise a few.
std::string matrix_row(const FaultResult& result, bool in_full, bool colour);
std::string matrix_summary(const FaultMatrix& matrix, Status status, bool colour);

void add_matrix(Value& report, const FaultMatrix& matrix, Status status);

}  // namespace ckptcheck
