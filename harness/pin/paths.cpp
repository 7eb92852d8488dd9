#include "harness/pin/paths.h"

#include <re2/re2.h>

#include <algorithm>
#include <cctype>

namespace ckptcheck {
namespace {

constexpr std::string_view kOut = "{ckptcheck:out}";
constexpr std::string_view kProject = "{ckptcheck:project}";
constexpr std::string_view kElsewhere = "{ckptcheck:elsewhere}";

bool is_in_a_name(char letter) {
  const auto byte = static_cast<unsigned char>(letter);
  return std::isalnum(byte) != 0 || byte >= 0x80 || letter == '_' || letter == '-' || letter == '.';
}

bool is_home(const std::string& path) {
  const char* home = std::getenv("HOME");
  return home != nullptr && path == home;
}

// A script's defaults often name a cluster's folders, which this machine need not have.
bool is_a_root(const std::string& folder) {
  std::error_code unreadable;
  return folder != "/dev" && (fs::exists(folder, unreadable) ||
                              contains({"/Users", "/data", "/datasets", "/fsx", "/gpfs", "/home", "/lustre",
                                        "/mnt", "/nfs", "/projects", "/scratch", "/work", "/workspace"},
                                       folder));
}

}  // namespace

Words absolute_paths_in(std::string_view text) {
  static const RE2 kPath(
      R"re((?:^|file://|(?:^|[\s"'])-[a-zA-Z]|[^\w./}\x80-\xff~-])((/[\w.\x80-\xff-]+)(?:/[^\s"'<>:,;()\[\]{}\\]+)?))re",
      RE2::Latin1);
  Words paths;
  re2::StringPiece rest(text.data(), text.size());
  for (std::string path, start; RE2::FindAndConsume(&rest, kPath, &path, &start);) {
    if (path == start ? is_home(path) : is_a_root(start)) paths.push_back(path);
  }
  return paths;
}

std::string with_folder_replaced(std::string text, const fs::path& folder, std::string_view to) {
  const std::string& from = folder.native();
  for (std::size_t at = 0; from.size() > 1 && (at = text.find(from, at)) != std::string::npos;) {
    const std::size_t end = at + from.size();
    const bool ends_a_sentence =
        end < text.size() && text[end] == '.' && (end + 1 == text.size() || !is_in_a_name(text[end + 1]));
    const bool follows_a_flag = at >= 2 && text[at - 2] == '-' && (at == 2 || !is_in_a_name(text[at - 3]));
    const bool is_whole =
        (at == 0 || follows_a_flag || (!is_in_a_name(text[at - 1]) && text[at - 1] != '}')) &&
        (end == text.size() || !is_in_a_name(text[end]) || ends_a_sentence);
    if (is_whole) text.replace(at, from.size(), to);
    at += is_whole ? to.size() : 1;
  }
  return text;
}

std::string with_placeholders(std::string text, const Folders& folders) {
  if (text.find('/') == std::string::npos) return text;
  text = with_folder_replaced(std::move(text), folders.out, kOut);
  text = with_folder_replaced(std::move(text), folders.project, kProject);
  Words others = absolute_paths_in(text);
  std::ranges::sort(others, std::greater());  // a path comes before the folders that it is in
  for (const fs::path path : others) {
    const fs::path name = is_home(path) ? "home" : path.filename();  // not the user's name
    text = with_folder_replaced(std::move(text), path, (kElsewhere / name).native());
  }
  return text;
}

std::string with_folders(std::string text, const Folders& folders) {
  return replaced(replaced(std::move(text), kOut, folders.out.native()), kProject, folders.project.native());
}

}  // namespace ckptcheck
