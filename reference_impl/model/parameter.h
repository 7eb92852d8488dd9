#pragma once

#include <memory>
#include <string>
#include <vector>

#include "reference_impl/backend/buffer.h"

namespace ckptcheck::reference {

// A tensor of the model's state. One that is not trainable is what PyTorch calls a buffer.
struct Parameter {
  Shape shape;
  Floats value;
  Floats gradient;
  bool trainable = true;
  DType dtype = DType::kF32;  // or BF16, to which every value has then been rounded
};

// In its own type. It reads the parameter as it is at the time of each read.
Tensor live_tensor(const Parameter& parameter);

struct NamedParameter {
  std::string name;
  std::shared_ptr<Parameter> parameter;
};

// A tied parameter appears under each of its names. The first is the one that a checkpoint stores.
using Parameters = std::vector<NamedParameter>;

// Each parameter once, under its first name.
Parameters distinct(const Parameters& parameters);
// Those of them that are trainable.
Parameters trainable(const Parameters& parameters);

// Makes parameters whose values depend only on the seed and on how many were made before.
class Initializer {
 public:
  Initializer(Backend& backend, std::uint64_t seed, double deviation)
      : backend_(backend), rng_{seed, 0}, deviation_(deviation) {}

  std::shared_ptr<Parameter> matrix(int rows, int columns);  // normal
  std::shared_ptr<Parameter> ones(int count);
  std::shared_ptr<Parameter> buffer(int count);  // zeros

 private:
  std::shared_ptr<Parameter> allocate(const Shape& shape, std::int64_t count) const;

  Backend& backend_;
  RngState rng_;
  double deviation_;
};

}  // namespace ckptcheck::reference
