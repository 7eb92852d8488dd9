#pragma once

#include <optional>
#include <string>

namespace ckptcheck {

struct AuditArguments {
  std::string folder;
  bool latest = false;
  std::optional<std::string> report;
  bool json = false;
};

int audit_command(const AuditArguments& arguments);

}  // namespace ckptcheck
