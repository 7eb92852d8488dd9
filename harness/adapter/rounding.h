#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "harness/tree/dtype.h"

namespace ckptcheck::peft {

inline bool is_half(DType dtype) { return dtype == DType::kF16 || dtype == DType::kBF16; }

// Whether PEFT can merge in this type.
inline bool is_plain_float(DType dtype) {
  return is_half(dtype) || dtype == DType::kF32 || dtype == DType::kF64;
}

// Rounds a number as a cast to a plain floating type does. It has no branch, so loops over it are vectorised.
class Rounding {
 public:
  explicit Rounding(DType dtype)
      : unit_(dtype == DType::kBF16  ? 0x1p-8
              : dtype == DType::kF16 ? 0x1p-11
              : dtype == DType::kF32 ? 0x1p-24
                                     : 0x1p-53),
        shift_(dtype == DType::kF64 ? 0 : 0x1.8p53 * unit_),
        least_normal_(dtype == DType::kF16 ? 0x1p-14 : 0x1p-126),
        overflow_(dtype == DType::kF16   ? 0x1p16
                  : dtype == DType::kF64 ? kInfinity
                                         : 0x1p128) {}

  double operator()(double number) const {
    // Added to a number this much larger, the digits that the type lacks fall off the end of a double.
    const double large = binade_of(number) * shift_;
    const double rounded = (number + large) - large;
    return std::abs(rounded) >= overflow_ ? std::copysign(kInfinity, rounded) : rounded;
  }

  double unit() const { return unit_; }  // the largest relative error of one rounding
  double ulp_at(double number) const { return 2 * unit_ * binade_of(number); }

 private:
  static constexpr double kInfinity = std::numeric_limits<double>::infinity();

  double binade_of(double number) const {
    const auto power = std::bit_cast<double>(std::bit_cast<std::uint64_t>(number) & 0x7FFULL << 52U);
    const double normal = power > least_normal_ ? power : least_normal_;
    return normal < 0x1p200 ? normal : 0x1p200;
  }

  double unit_, shift_, least_normal_, overflow_;
};

}  // namespace ckptcheck::peft
