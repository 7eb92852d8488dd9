#pragma once

#include "harness/formats/pickle/walk.h"

// Objects that only hold settings: argparse's namespaces and OmegaConf's configs.
namespace ckptcheck::pickle {

bool is_namespace(const Object& object);
bool is_omegaconf(const Object& object);

// The value of one of OmegaConf's nodes, or the content of one of its containers. `is_open` tells whether an
// object is being walked already.
std::optional<Parts> omegaconf_parts(const Object& object, const std::function<bool(const Object&)>& is_open);

}  // namespace ckptcheck::pickle
