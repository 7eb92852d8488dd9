#include "harness/judge/noise.h"

#include <algorithm>

namespace ckptcheck {

Ruling noise_or_loss(const Variation& variation) {
  if (variation.training_varies && (variation.controls_differ || variation.is_computed))
    return {Disposition::kNoisy, "two unbroken runs train differently"};
  if (!variation.controls_differ) return {Disposition::kLost, "two unbroken runs agree on it"};
  if (!variation.may_be_incidental)
    return {Disposition::kNoisy, "it differs between two unbroken runs too, and is a tensor or an RNG state"};
  return {Disposition::kIncidental,
          "it differs between two unbroken runs too, although they train identically"};
}

std::variant<Repeats, Request> choose_repeats(const Trial& trial,
                                              const std::function<bool(const Record&)>& trains_alike) {
  using enum Request;
  if (!trial.granted.contains(kSecondControl)) return kSecondControl;
  Repeats repeats{trial.granted.at(kSecondControl)};
  bool is_alike = trains_alike(*repeats.measure);
  if (!is_alike && repeats.measure->hash_seed != trial.whole().hash_seed) {
    if (!trial.granted.contains(kThirdControl)) return kThirdControl;
    const Record* second = std::exchange(repeats.measure, trial.granted.at(kThirdControl));
    is_alike = trains_alike(*repeats.measure);
    if (is_alike) repeats.other_seed = second;
  }
  if (!is_alike) return repeats;
  repeats.alike.push_back(repeats.measure);
  for (const auto& [request, record] : trial.granted) {
    const bool is_about_clocks = request == kShiftedClock || request == kLaterControl;
    if (is_about_clocks && record != nullptr && trains_alike(*record)) repeats.alike.push_back(record);
  }
  return repeats;
}

std::optional<Request> request_for_clocks(const Trial& trial, const Repeats& repeats) {
  if (repeats.alike.empty()) return std::nullopt;
  // A script that saves or stops by the time may train otherwise under a fast clock.
  for (const Request request : {Request::kShiftedClock, Request::kLaterControl}) {
    const auto made = trial.granted.find(request);
    if (made == trial.granted.end()) return request;
    if (std::find(repeats.alike.begin(), repeats.alike.end(), made->second) == repeats.alike.end()) continue;
    return made->second->began < trial.last().ended ? std::optional(request) : std::nullopt;
  }
  return std::nullopt;
}

}  // namespace ckptcheck
