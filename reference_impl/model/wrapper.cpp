#include "reference_impl/model/wrapper.h"

namespace ckptcheck::reference {

Parameters Wrapper::parameters() const {
  Parameters all = held_->parameters();
  for (NamedParameter& each : all) each.name.insert(0, member_ + ".");
  return all;
}

Value Wrapper::own_members() const {
  return Value::Table{{"type_name", type_name_}, {member_, held_->get("type_name")}};
}

Value Wrapper::get(std::string_view name) const {
  const Value own = own_members();
  const Value* value = own.find(name);
  return value != nullptr ? *value : held_->get(name);
}

void Wrapper::set(std::string_view name, const Value& value) {
  if (own_members().find(name) != nullptr) throw Error("{}.{}: the attribute is read-only", type_name_, name);
  held_->set(name, value);
}

}  // namespace ckptcheck::reference
