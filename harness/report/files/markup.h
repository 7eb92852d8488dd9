#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace pugi {
class xml_document;  // NOLINT(readability-identifier-naming): pugixml names it
struct xml_node_struct;
}  // namespace pugi

namespace ckptcheck {

// Keeps line ends and tabs, and spells out any other character that XML cannot hold or a reader cannot see.
std::string visible(std::string_view text);

// A handle to an element of a Document. Whatever it is given stays text.
class Element {
 public:
  explicit Element(pugi::xml_node_struct* node) : node_(node) {}

  // Returns the child.
  Element add(const char* tag, std::string_view css_class = "") const;
  // These return the element itself.
  Element set(const char* name, std::string_view value) const;
  Element set(const char* name, double value) const;
  Element text(std::string_view text) const;

 private:
  pugi::xml_node_struct* node_;
};

class Document {
 public:
  Document();
  ~Document();

  Element add(const char* tag);

  std::string as_xml() const;
  std::string as_html() const;

 private:
  std::unique_ptr<pugi::xml_document> document_;
};

}  // namespace ckptcheck
