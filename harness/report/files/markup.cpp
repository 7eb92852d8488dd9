#include "harness/report/files/markup.h"

#include <fmt/core.h>

#include <cmath>
#include <pugixml.hpp>
#include <sstream>

#include "harness/tree/text.h"

namespace ckptcheck {
namespace {

std::string saved(const pugi::xml_document& document, unsigned flags) {
  std::ostringstream text;
  document.save(text, "  ", flags, pugi::encoding_utf8);
  return text.str();
}

}  // namespace

std::string visible(std::string_view text) {
  std::string shown;
  for (std::string_view part : split_after(text, "\n\t")) {
    const bool ends = part.ends_with('\n') || part.ends_with('\t');
    shown += printable(part.substr(0, part.size() - (ends ? 1 : 0)));
    if (ends) shown += part.back();
  }
  for (const auto& [bytes, spelt] : {std::pair{"\xEF\xBF\xBE", "\\ufffe"}, {"\xEF\xBF\xBF", "\\uffff"}}) {
    for (std::size_t at = shown.find(bytes); at != std::string::npos; at = shown.find(bytes, at))
      shown.replace(at, 3, spelt);
  }
  return shown;
}

Element Element::add(const char* tag, std::string_view css_class) const {
  const Element child(pugi::xml_node(node_).append_child(tag).internal_object());
  return css_class.empty() ? child : child.set("class", css_class);
}

Element Element::set(const char* name, std::string_view value) const {
  pugi::xml_node(node_).append_attribute(name).set_value(visible(value).c_str());
  return *this;
}

Element Element::set(const char* name, double value) const {
  return set(name, fmt::format("{}", std::round(value * 1000) / 1000));
}

Element Element::text(std::string_view text) const {
  pugi::xml_node(node_).append_child(pugi::node_pcdata).set_value(visible(text).c_str());
  return *this;
}

Document::Document() : document_(std::make_unique<pugi::xml_document>()) {}
Document::~Document() = default;

Element Document::add(const char* tag) { return Element(document_->append_child(tag).internal_object()); }

std::string Document::as_xml() const {
  return "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n" +
         saved(*document_, pugi::format_indent | pugi::format_no_declaration);
}

std::string Document::as_html() const {
  return saved(*document_,
               pugi::format_raw | pugi::format_no_declaration | pugi::format_no_empty_element_tags);
}

}  // namespace ckptcheck
