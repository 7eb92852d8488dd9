#include "reference_impl/faults/faults.h"

#include <array>

namespace ckptcheck::reference::faults {
namespace {

struct Fault {
  std::string_view name;
  void (*inject)(Seams&);
};

constexpr std::array<Fault, 12> kFaults{{
    {"attribute-not-forwarded", attribute_not_forwarded},
    {"write-not-forwarded", write_not_forwarded},
    {"wrapper-prefix-leak", wrapper_prefix_leak},
    {"wrapper-never-compiles", wrapper_never_compiles},
    {"moments-dropped", moments_dropped},
    {"lenient-load-drops-keys", lenient_load_drops_keys},
    {"steps-skipped", steps_skipped},
    {"resume-ignored", resume_ignored},
    {"step-not-restored", [](Seams& seams) { not_restored(seams, "step"); }},
    {"scheduler-not-restored", [](Seams& seams) { not_restored(seams, "schedule"); }},
    {"rng-not-restored", [](Seams& seams) { not_restored(seams, "rng"); }},
    {"data-position-lost", [](Seams& seams) { not_restored(seams, "data"); }},
}};

}  // namespace

Words names() {
  Words all;
  for (const Fault& fault : kFaults) all.emplace_back(fault.name);
  return all;
}

Seams seams_with(std::string_view name) {
  for (const Fault& fault : kFaults) {
    if (fault.name != name) continue;
    Seams seams;
    fault.inject(seams);
    return seams;
  }
  throw Error("unknown fault \"{}\"; {}", name, suggest(name, names()));
}

}  // namespace ckptcheck::reference::faults
