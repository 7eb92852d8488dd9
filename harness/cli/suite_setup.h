#pragma once

#include "harness/run/plan.h"

// What the commands that run cases need before and after their suite.
namespace ckptcheck {

// That of the reference trainer, with the programs and the probe that are installed beside this one.
Setup installed_setup();
fs::path built_in_cases();

// Where the working folders go by default.
fs::path temporary_folder();

// A run's own command is learnt when it starts. This masks the secrets in what is said before that.
void learn_trainer_file(const TrainerFile& trainer);

// A report that cannot be written is an error, which goes into `object` and must not cost the verdicts too.
bool try_reports(const std::optional<std::string>& folder, Value& object);

}  // namespace ckptcheck
