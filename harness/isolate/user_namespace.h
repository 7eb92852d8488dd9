#pragma once

#include "harness/formats/file.h"

namespace ckptcheck::isolate {

// A user namespace in which the user keeps their own ids, and may mount. Root keeps every id. The runs of a
// suite share one, so that a fork of a server can enter the mounts of any of them.
class UserNamespace {
 public:
  // Throws an Error if the machine forbids it.
  UserNamespace();
  UserNamespace(const UserNamespace&) = delete;
  UserNamespace& operator=(const UserNamespace&) = delete;
  ~UserNamespace();

  // By which another process opens it.
  fs::path path() const;

  // An overlay cannot copy a file, or pass through a folder, whose owner or group is unknown here.
  static bool knows_owner_of(const fs::path& path);

 private:
  int descriptor_ = -1;
};

}  // namespace ckptcheck::isolate
