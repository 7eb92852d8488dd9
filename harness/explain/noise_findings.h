#pragma once

#include "harness/judge/judgement.h"
#include "harness/judge/trial.h"

// The words for what `rtol = "auto"` measured.
namespace ckptcheck {

// For kTooNoisy and kBeyondNoise.
Finding explain_noise(const Ground& ground, const Noise& noise, const Trial& trial);

Finding not_repeated(const Ground& ground, const Trial& trial);

// Puts a case's `noise` field into `shown`, unless that already states a larger noise.
void keep_larger_noise(const Noise& noise, Value& shown);

}  // namespace ckptcheck
