#pragma once

#include "harness/classify/rules.h"
#include "harness/judge/judgement.h"
#include "harness/judge/trial.h"
#include "harness/judge/upgrade/baseline.h"

// Today's resume from a pin, against the pinned code's own: docs/survive-an-upgrade.md. The trial's runs are
// the run that saved the pin's checkpoint and today's, and its control is that run and the pinned resume.
namespace ckptcheck {

struct Upgrade {
  Baseline baseline;
  Rules rules;
  std::string processor;  // today's
};

// The question kUpgrades. It returns a request if it cannot go on without one.
std::optional<Request> judge_upgrade(const Trial& trial, const Policy& policy, Judgement& judgement);

// How today's libraries, device and processor differ from the pin's, as in "torch 2.5.0 instead of 2.4.1".
Words changes_since_pin(const Trial& trial, const Upgrade& upgrade);

}  // namespace ckptcheck
