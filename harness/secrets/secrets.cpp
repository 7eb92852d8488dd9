#include "harness/secrets/secrets.h"

#include <algorithm>
#include <cctype>
#include <mutex>

#include "harness/secrets/escapes.h"
#include "harness/secrets/forms.h"
#include "harness/secrets/names.h"

namespace ckptcheck {
namespace {

constexpr std::size_t kPiece = 12;  // bytes of a secret that do not occur in a row by chance
constexpr std::size_t kShortestStub = 3;
constexpr std::size_t kShortestWord = 6;
constexpr std::size_t kLongestCutUp = 16384;
constexpr int kLayersOfEscapes = 3;

bool is_letter(char letter) { return std::isalpha(static_cast<unsigned char>(letter)) != 0; }
bool is_alphanumeric(char letter) { return std::isalnum(static_cast<unsigned char>(letter)) != 0; }

std::size_t pair_at(std::string_view text, std::size_t at) {
  return static_cast<unsigned char>(text[at]) * std::size_t{256} + static_cast<unsigned char>(text[at + 1]);
}

bool is_whole_word(std::string_view before, std::string_view after) {
  return (before.empty() || !is_alphanumeric(before.back())) &&
         (after.empty() || !is_alphanumeric(after.front()));
}

bool is_named_or_quoted(std::string_view before, std::string_view after) {
  constexpr std::size_t kLongestName = 80;
  if (before.ends_with('"') && after.starts_with('"')) return true;
  before.remove_prefix(before.size() - std::min(before.size(), kLongestName));
  const std::size_t end = before.find_last_not_of(" =:,'\"") + 1;
  const std::string_view name = before.substr(0, end);
  return end < before.size() && naming_of(name.substr(name.find_last_of(" \n='\"") + 1)) != Naming::kOrdinary;
}

bool is_identifier(std::string_view text) {
  return std::all_of(text.begin(), text.end(),
                     [](char letter) { return is_letter(letter) || letter == '_'; });
}

// Programs tell what a report says by these.
bool holds_our_vocabulary(std::string_view field) {
  static const Words kFields{"status",    "code",       "component", "family", "kind",
                             "category",  "outcome",    "present",   "absent", "equal",
                             "unchanged", "unobserved", "event",     "format", "disposition"};
  return contains(kFields, field);
}

}  // namespace

void Secrets::add(std::string_view value) {
  constexpr std::string_view kSpace = " \t\r\n";
  value.remove_prefix(std::min(value.size(), value.find_first_not_of(kSpace)));
  value = value.substr(0, value.find_last_not_of(kSpace) + 1);
  if (!could_be_secret(value)) return;
  const std::scoped_lock lock(mutex_);
  add_spelling(value);
  // A text is unescaped as a whole, and so is whatever looks like an escape in the value.
  if (const Unescaped plain(value); plain.differs() && could_be_secret(plain.text()))
    add_spelling(plain.text());
  std::string in_a_query(value);
  std::replace(in_a_query.begin(), in_a_query.end(), ' ', '+');
  add_spelling(in_a_query);
}

void Secrets::add_spelling(std::string_view value) {
  if (value.size() < 2 || !values_.emplace(value).second) return;
  if (value.size() > kLongestCutUp) huge_.emplace_back(value);
  value = value.substr(0, kLongestCutUp);
  for (std::size_t at = 0; at + kPiece <= value.size(); ++at)
    add_piece(value.substr(at, kPiece), Reach::kAnywhere);
  if (value.size() < kPiece) {
    const bool is_plain = is_digits(value) || is_identifier(value);
    const bool is_short = value.size() < kShortestWord;
    add_piece(value, is_short && (is_plain || value.size() < 4) ? Reach::kNamedOrQuoted
                     : is_short || is_plain                     ? Reach::kWholeWord
                                                                : Reach::kAnywhere);
  }
  if (value.size() < kShortestWord) return;
  for (std::size_t size = kShortestStub; size < std::min(kPiece, value.size()); ++size) {
    heads_.emplace(value.substr(0, size));
    tails_.emplace(value.substr(value.size() - size));
  }
}

void Secrets::add_piece(std::string_view piece, Reach reach) {
  piece_sizes_.resize(std::size_t{256} * 256);
  piece_sizes_[pair_at(piece, 0)].set(piece.size());
  pieces_.emplace(piece, reach);
}

void Secrets::find_pieces(std::string_view text, Spans& spans) const {
  for (std::size_t at = 0; at + 1 < text.size(); ++at) {
    const auto sizes = piece_sizes_[pair_at(text, at)];
    for (std::size_t size = 2; sizes.any() && size <= std::min(kPiece, text.size() - at); ++size) {
      const auto piece = sizes[size] ? pieces_.find(text.substr(at, size)) : pieces_.end();
      if (piece == pieces_.end()) continue;
      const std::string_view before = text.substr(0, at);
      const std::string_view after = text.substr(at + size);
      if (piece->second == Reach::kAnywhere ||
          (is_whole_word(before, after) &&
           (piece->second == Reach::kWholeWord || is_named_or_quoted(before, after))))
        spans.emplace_back(at, at + size);
    }
  }
  for (const std::string& value : huge_) {
    for (auto at = text.find(value); at != std::string_view::npos; at = text.find(value, at + value.size()))
      spans.emplace_back(at, at + value.size());
  }
}

// The start of a value before the mark of an abbreviation, and its end after one.
void Secrets::find_stubs(std::string_view text, Spans& spans) const {
  for (const std::string_view mark : {"...", "…", "near `", "\n[ckptcheck left out", "of this log]\n"}) {
    for (auto at = text.find(mark); at != std::string_view::npos; at = text.find(mark, at + 1)) {
      const std::size_t end = at + mark.size();
      for (std::size_t size = kShortestStub; size < kPiece; ++size) {
        if (size <= at && heads_.contains(text.substr(at - size, size)) &&
            is_whole_word(text.substr(0, at - size), ""))
          spans.emplace_back(at - size, at);
        if (end + size <= text.size() && tails_.contains(text.substr(end, size)) &&
            is_whole_word("", text.substr(end + size)))
          spans.emplace_back(end, end + size);
      }
    }
  }
}

Secrets::Spans Secrets::spans_in(std::string_view text, int layers) const {
  Spans spans;
  for (const std::string_view part : credentials_by_form(text))
    spans.emplace_back(part.data() - text.data(), part.data() + part.size() - text.data());
  if (!pieces_.empty()) {
    find_pieces(text, spans);
    find_stubs(text, spans);
  }
  if (layers == 0) return spans;
  if (const Unescaped plain(text); plain.differs()) {
    for (const auto& [begin, end] : spans_in(plain.text(), layers - 1))
      spans.emplace_back(plain.origin(begin), plain.origin(end));
  }
  return spans;
}

std::string Secrets::masked_text(std::string_view text) const {
  const std::shared_lock lock(mutex_);
  Spans spans = spans_in(text, kLayersOfEscapes);
  std::sort(spans.begin(), spans.end());
  std::string shown;
  std::size_t done = 0;
  for (const auto& [begin, end] : spans) {
    if (begin > done || shown.empty()) shown.append(text.substr(done, begin - done)).append(kMask);
    done = std::min(text.size(), std::max(done, end));
  }
  return shown.append(text.substr(done));
}

bool Secrets::occurs_in(std::string_view bytes) const {
  constexpr std::size_t kShortest = 8;
  const std::shared_lock lock(mutex_);
  return std::ranges::any_of(values_, [&](const std::string& value) {
    return value.size() >= kShortest && !is_identifier(value) && bytes.find(value) != std::string_view::npos;
  });
}

bool Secrets::is_known(std::string_view value) const {
  const std::shared_lock lock(mutex_);
  return values_.contains(value);
}

// Under a few fields lies a user's own data, whose names say nothing about our vocabulary.
void Secrets::mask(Value& value, std::string_view field, bool is_ours, const Words& verbatim) const {
  static const Words kUsersData{"scalars", "metadata", "value"};
  if (auto* list = value.as<Value::List>()) {
    for (Value& item : *list) mask(item, field, is_ours, verbatim);
  } else if (auto* table = value.as<Value::Table>()) {
    for (auto& [key, item] : *table) {
      if (!contains(verbatim, key)) mask(item, key, is_ours && !contains(kUsersData, key), verbatim);
      if (!is_ours || !is_identifier(key) || key.size() > 2 * kPiece) key = masked_text(key);
    }
  } else if (auto* text = value.as<std::string>()) {
    if (is_ours && holds_our_vocabulary(field) && is_identifier(*text)) return;
    const bool is_named =
        field != "key" && naming_of(field) == Naming::kCredential && is_credential(field, *text);
    *text = is_named || (!is_ours && is_known(*text)) ? std::string(kMask) : masked_text(*text);
  } else if (!is_ours && value.show().size() >= kShortestWord && is_known(value.show())) {
    value = kMask;
  }
}

Value Secrets::masked(Value value, const Words& verbatim) const {
  mask(value, "", true, verbatim);
  return value;
}

Secrets& known_secrets() {
  static Secrets secrets;
  return secrets;
}

}  // namespace ckptcheck
