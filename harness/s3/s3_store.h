#pragma once

#include "harness/formats/store.h"

namespace ckptcheck::s3 {

// Shows a bucket as files and folders. It only reads, and looks at AWS's settings when it is first used.
std::shared_ptr<Store> make_store();

}  // namespace ckptcheck::s3
