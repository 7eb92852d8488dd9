#pragma once

#include "harness/compare/component.h"
#include "harness/judge/trial.h"

// Reading the paths and the descriptions that a census has.
namespace ckptcheck {

// Empty for a number or a flag.
std::string_view description_of(const Value& value);

// Whether two descriptions are of one value. One may have hashed all of it, and the other only a sample.
bool describe_alike(std::string_view a, std::string_view b);

Words parts_of(std::string_view text, char separator);
std::string parent_of(const std::string& path);

// An object is listed once, and the two runs may first reach it by different paths.
const Value* value_at(const LiveValues& values, const std::string& path);

// "object CLASS OWNER BASES COMPONENT", of which the last two may be absent.
struct LiveObject {
  bool is_librarys = false;
  Words bases;
  std::optional<Component> component;
};
std::optional<LiveObject> object_at(const LiveValues& values, const std::string& path);

}  // namespace ckptcheck
