#pragma once

#include <cstdint>
#include <string>

#include "harness/tree/node.h"

namespace ckptcheck::reference {

// The random streams count steps in 32 bits.
inline constexpr std::int64_t kMostSteps = (std::int64_t{1} << 32) - 1;

// The hyper-parameters. A checkpoint keeps them, and they are the defaults of a run that resumes from it.
struct Settings {
  std::int64_t total = 12;
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0.01;
  std::string schedule = "constant";
  std::int64_t warmup = 0;
  double clip = 0;
  double dropout = 0;
  std::int64_t batch_size = 4;
  std::int64_t seq_len = 16;

  // The rate of the update that follows `position` earlier ones.
  double rate_at(std::int64_t position) const;
};

// Calls visit(name, member, help) for each setting. Its flag is the name with dashes.
template <typename AnySettings, typename Visit>
void for_each_setting(AnySettings& settings, const Visit& visit) {
  visit("total", settings.total, "Steps in the whole run, and the length of the schedule");
  visit("lr", settings.lr, "Peak learning rate");
  visit("beta1", settings.beta1, "AdamW's decay of the mean");
  visit("beta2", settings.beta2, "AdamW's decay of the mean square");
  visit("eps", settings.eps, "AdamW's epsilon");
  visit("weight_decay", settings.weight_decay, "Decoupled weight decay, on every parameter");
  visit("schedule", settings.schedule, "After the warm-up: constant or cosine");
  visit("warmup", settings.warmup, "Steps of linear warm-up");
  visit("clip", settings.clip, "Limit on the gradient's norm; 0 for none");
  visit("dropout", settings.dropout, "Dropout on the embeddings and each residual branch");
  visit("batch_size", settings.batch_size, "Sequences in a batch");
  visit("seq_len", settings.seq_len, "Tokens in a sequence");
}

Value to_value(const Settings& settings);

// Refuses a value out of its range.
Settings read_settings(const Node& json);

}  // namespace ckptcheck::reference
