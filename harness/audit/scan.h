#pragma once

#include "harness/tree/parallel.h"

// The one pass over a checkpoint's tensors.
namespace ckptcheck::audit {

struct ScanRequest {
  const Tensor* tensor;
  bool wants_hash;
};

struct TensorScan {
  double squares = 0;      // their sum; not finite if a value is not. 0 unless the type is floating
  std::uint64_t hash = 0;  // of its bytes
};

// One result for each request. Memory does not grow with the tensors.
std::vector<TensorScan> scan_tensors(const std::vector<ScanRequest>& requests, const Meter& meter);

}  // namespace ckptcheck::audit
