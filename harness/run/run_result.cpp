#include "harness/run/run_result.h"

namespace ckptcheck {

RunResult RunResult::of(const RunRequest& request) {
  const RunPlan& plan = request.plan;
  const fs::path out = request.case_folder / (plan.spec->is_moved ? kMovedFolder : "out");
  return {{.name = plan.name,
           .place = plan.spec->place,
           .total = plan.total,
           .start = plan.start,
           .stop = plan.stop,
           .world_size = plan.ranks,
           .resumes = plan.spec->resume.has_value(),
           .loads = plan.spec->parent().has_value(),
           .live = out},
          request,
          request.case_folder / "runs" / request.folder_name,
          out};
}

fs::path RunResult::written(const fs::path& relative) const {
  bool linked = false;
  for (const fs::path& link : links_into_layer)
    linked = linked || is_inside(relative, link) || is_inside(link, relative);
  const fs::path root = linked ? mirror() : out();
  return relative == "." ? root : root / relative;
}

}  // namespace ckptcheck
