#pragma once

#include <map>
#include <set>

#include "harness/formats/checkpoint.h"

namespace ckptcheck {

// The members of a zip or zip64 archive, stored or deflated, by name. Folders are left out.
struct ZipArchive {
  std::map<std::string, Region> members;
  Words order;                         // their names, as the directory lists them
  std::vector<IntegrityCheck> checks;  // each member's CRC, unless the writer had them turned off
  std::set<std::string> unwritten;     // members for which the writer only kept space: zeros, with no CRC
};

ZipArchive read_zip(const Region& file);

}  // namespace ckptcheck
