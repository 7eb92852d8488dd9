#include "harness/judge/judgement.h"

#include <algorithm>
#include <array>

namespace ckptcheck {

std::string_view name_of(Disposition disposition) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"declared", "launch", "incidental", "resharded", "inert", "equivalent", "noisy", "unproven", "lost"});
  return kNames.at(static_cast<std::size_t>(disposition));
}

void Rulings::add(const std::string& key, Ruling ruling) {
  Ruling& known = all_.try_emplace(key, ruling).first->second;
  if (ruling.disposition == known.disposition)
    ruling.is_listed = known.is_listed = known.is_listed || ruling.is_listed;
  if (ruling.disposition > known.disposition || (known.is_provisional && !ruling.is_provisional))
    known = std::move(ruling);
}

void Rulings::add(const Rulings& others) {
  for (const auto& [key, ruling] : others.all_) add(key, ruling);
}

Status Ground::status() const {
  if (doubt != Doubt::kNone) return Status::kInconclusive;
  if (kind < Kind::kBeforeCut) return Status::kFail;
  if (kind < Kind::kNotReproducible) return Status::kError;
  return kind < Kind::kNothingToCompare ? Status::kInconclusive : Status::kSkip;
}

Status Judgement::status() const {
  Status status = grounds.empty() ? Status::kPass : Status::kSkip;
  for (const Ground& ground : grounds) status = std::min(status, ground.status());
  return status;
}

std::string LateEvent::place() const { return fmt::format("{}:{}", file.substr(file.rfind('/') + 1), line); }

Ground unobserved_ground(std::string detail) {
  return {.kind = Ground::Kind::kUnobserved, .detail = std::move(detail)};
}

}  // namespace ckptcheck
