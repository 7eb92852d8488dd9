#include "harness/classify/suggest.h"

#include <algorithm>
#include <array>
#include <deque>
#include <numeric>
#include <set>
#include <utility>

#include "harness/classify/roles.h"
#include "harness/compare/renames.h"
#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

// Also safe inside a comment, and on a terminal.
std::string in_quotes(const std::string& text) {
  if (printable(text) == text && text.find('\'') == std::string::npos) return "'" + text + "'";
  std::string escaped = "\"";
  for (const char32_t point : code_points(text)) {
    const bool plain = point >= ' ' && point <= '~' && point != '"' && point != '\\';
    escaped += plain ? utf8_of(point) : fmt::format("\\U{:08x}", static_cast<unsigned>(point));
  }
  return escaped + "\"";
}

std::string list_or_one(const Words& texts) { return texts.size() == 1 ? texts[0] : "[" + join(texts) + "]"; }

// A key with `*` for each index between two dots, and those indices.
struct Folded {
  std::string pattern, glob;
  Words indices;
};

Folded fold(std::string_view key) {
  Folded folded;
  for (const std::string_view part : split_after(key, ".")) {
    const bool is_index =
        !folded.glob.empty() && part.ends_with('.') && is_digits(part.substr(0, part.size() - 1));
    if (is_index) folded.indices.emplace_back(part);
    folded.pattern += is_index ? "*\\." : Pattern::escaped(part);
    folded.glob += is_index ? "*." : glob_for(part);
  }
  return folded;
}

Shape turned(Shape shape) {
  if (shape.size() >= 2) std::swap(shape[shape.size() - 1], shape[shape.size() - 2]);
  return shape;
}

// "a.b.q.weight" and "a.b.qkv.weight" have one family: "a.b." and "weight".
std::string family_of(std::string_view key) {
  const auto parts = split_after(key, "./");
  if (parts.size() < 2) return "";
  return std::string(key.substr(0, key.size() - parts.back().size() - parts[parts.size() - 2].size()))
      .append(" ")
      .append(parts.back());
}

Words numbers_in(std::string_view key) {
  Words numbers;
  for (const std::string_view part : split_after(key, "./")) {
    if (const std::string_view word = part.substr(0, part.find_first_of("./")); is_digits(word))
      numbers.emplace_back(word);
  }
  return numbers;
}

// What tells whether a source may become a target. It is worked out once, since each key is tried with many.
struct Traits {
  Traits(std::string_view key, const Leaf& leaf)
      : numbers(join(numbers_in(key), ".")), role(role_of(key)), shape(&std::get<Tensor>(leaf).shape) {}

  bool could_be(const Traits& target) const {
    return numbers == target.numbers &&
           (role == target.role || role == Role::kUnknown || target.role == Role::kUnknown) &&
           (*shape == *target.shape || turned(*shape) == *target.shape);
  }

  std::string numbers;
  Role role;
  const Shape* shape;
};

std::vector<Traits> traits_of(const Tree& tree) {
  std::vector<Traits> all;
  all.reserve(tree.size());
  for (const auto& [key, leaf] : tree) all.emplace_back(key, leaf);
  return all;
}

class Suggester {
 public:
  explicit Suggester(Gaps gaps) : gaps_(std::move(gaps)) {
    for (auto& [key, item] : gaps_.left_over) sources_.emplace_hint(sources_.end(), key, item.tensor);
  }

  std::string run() {
    constexpr int kMostPrefixes = 4;
    for (int count = 0; count < kMostPrefixes && suggest_prefix();) ++count;
    suggest_fusions(sources_, gaps_.missing, true);
    suggest_fusions(gaps_.missing, sources_, false);
    suggest_pairs();
    write_rules();
    return excuses() + text_;
  }

 private:
  struct Rule {
    Words sources, targets, operations;
  };

  std::vector<std::pair<Rename, std::vector<std::pair<std::string, std::string>>>> renames() const {
    const Words from = keys_of(sources_);
    const Words to = keys_of(gaps_.missing);
    const std::vector<Traits> given = traits_of(sources_);
    const std::vector<Traits> wanted = traits_of(gaps_.missing);
    const auto fits = [&](std::size_t i, std::size_t j) { return given[i].could_be(wanted[j]); };
    std::vector<std::pair<Rename, std::vector<std::pair<std::string, std::string>>>> named;
    for (const Rename& rename : guess_renames(from, to, fits)) {
      named.emplace_back(rename, 0);
      for (const auto& [i, j] : rename.pairs) named.back().second.emplace_back(from[i], to[j]);
    }
    return named;
  }

  bool could_be(const std::string& source, const std::string& target) const {
    return Traits(source, sources_.at(source)).could_be(Traits(target, gaps_.missing.at(target)));
  }

  bool suggest_prefix() {
    for (const auto& [rename, pairs] : renames()) {
      const auto settled = gaps_.loaded.lower_bound(rename.from);
      const bool harms = settled != gaps_.loaded.end() && settled->first.starts_with(rename.from);
      const bool is_prefix =
          rename.at_start && rename.from != rename.to && pairs.front().first != rename.from;
      if (!is_prefix || harms || !numbers_in(rename.from).empty()) continue;
      text_ += fmt::format("\n[[transforms]]\nsource_prefix = {}\ntarget_prefix = {}\n",
                           in_quotes(rename.from), in_quotes(rename.to));
      Tree moved;
      std::map<std::string, Converted> origins;
      for (auto& [key, leaf] : sources_) {
        const std::string name =
            key.starts_with(rename.from) ? rename.to + key.substr(rename.from.size()) : key;
        const Tensor* wanted = find_tensor(gaps_.missing, name);
        const Converted& item = origins.emplace(name, gaps_.left_over.at(key)).first->second;
        if (wanted == nullptr || wanted->shape != item.tensor.shape) {
          moved.emplace(name, leaf);
          continue;
        }
        gaps_.loaded.emplace(name, std::pair(&kept_.emplace_back(item.tensor), &kept_.emplace_back(*wanted)));
        gaps_.missing.erase(name);
      }
      sources_ = std::move(moved);
      gaps_.left_over = std::move(origins);
      return true;
    }
    return false;
  }

  // One tensor on a side that is as large as several of its family on the other.
  void suggest_fusions(Tree& wholes, Tree& parts, bool splits) {
    std::map<std::string, Words> families;
    for (const auto& [key, leaf] : parts) {
      if (role_of(key) <= Role::kUp && !wholes.contains(key)) families[family_of(key)].push_back(key);
    }
    for (const std::string& key : keys_of(wholes)) {
      Words& members = families[family_of(key)];
      if (members.size() < 2) continue;
      std::stable_sort(members.begin(), members.end(),
                       [](const std::string& a, const std::string& b) { return role_of(a) < role_of(b); });
      Shape sizes, joined = find_tensor(parts, members[0])->shape;
      for (const std::string& member : members)
        sizes.push_back(find_tensor(parts, member)->shape.empty() ? 0 : find_tensor(parts, member)->shape[0]);
      if (joined.empty()) continue;
      joined[0] = std::accumulate(sizes.begin(), sizes.end(), std::int64_t{0});
      const Tensor& whole = *find_tensor(wholes, key);
      if (whole.shape != joined && turned(whole.shape) != joined) continue;
      Words operations{fmt::format("{{ op = \"{}\", dim = 0, sizes = {} }}", splits ? "split" : "concatenate",
                                   show_shape(sizes))};
      if (whole.shape != joined)
        operations.insert(splits ? operations.begin() : operations.end(), "\"transpose\"");
      const Tensor& part = *find_tensor(parts, members[0]);
      add_cast(operations, splits ? whole : part, splits ? part : whole);
      rules_.push_back({splits ? Words{key} : members, splits ? members : Words{key}, operations});
      for (const std::string& member : std::exchange(members, {})) parts.erase(member);
      wholes.erase(key);
    }
  }

  static void add_cast(Words& operations, const Tensor& given, const Tensor& wanted) {
    if (given.dtype != wanted.dtype && !is_packed(given.dtype) && !is_packed(wanted.dtype))
      operations.push_back(fmt::format("{{ op = \"cast\", from = \"{}\", to = \"{}\" }}",
                                       name_of(given.dtype), name_of(wanted.dtype)));
  }

  void suggest_pair(const std::string& source, const std::string& target, const Tensor& given,
                    const Tensor& wanted) {
    Rule rule{{source}, {target}};
    if (given.shape != wanted.shape) rule.operations.emplace_back("\"transpose\"");
    add_cast(rule.operations, given, wanted);
    if (source != target || !rule.operations.empty()) rules_.push_back(rule);
  }

  void close_gap(const std::string& source, const std::string& target) {
    suggest_pair(source, target, *find_tensor(sources_, source), *find_tensor(gaps_.missing, target));
    sources_.erase(source);
    gaps_.missing.erase(target);
  }

  // One key on each side that plays one role in one layer.
  void suggest_by_roles() {
    std::map<std::tuple<Role, Words, std::string>, std::array<Words, 2>> players;
    for (const Tree* side : {&sources_, &gaps_.missing}) {
      for (const auto& [key, leaf] : *side) {
        if (role_of(key) != Role::kUnknown)
          players[{role_of(key), numbers_in(key), key.substr(key.find_last_of("./") + 1)}]
              .at(side == &sources_ ? 0 : 1)
              .push_back(key);
      }
    }
    for (const auto& [role, keys] : players) {
      if (keys[0].size() == 1 && keys[1].size() == 1 && could_be(keys[0][0], keys[1][0]))
        close_gap(keys[0][0], keys[1][0]);
    }
  }

  void suggest_pairs() {
    suggest_by_roles();
    for (const auto& [rename, pairs] : renames()) {
      for (const auto& [source, target] : pairs) close_gap(source, target);
    }
    for (const auto& [key, tensors] : gaps_.loaded) suggest_pair(key, key, *tensors.first, *tensors.second);
  }

  // Rules that differ only in their indices are written once, unless that would catch a key that needs none.
  void write_rules() {
    const auto text_of = [](const Rule& rule, bool folds) {
      const auto patterns = [&](Words keys) {
        for (std::string& key : keys)
          key = in_quotes("^" + (folds ? fold(key).pattern : Pattern::escaped(key)) + "$");
        return list_or_one(keys);
      };
      return fmt::format(
          "\n[[transforms]]\nsource = {}\ntarget = {}\n{}", patterns(rule.sources), patterns(rule.targets),
          rule.operations.empty() ? "" : fmt::format("operations = [{}]\n", join(rule.operations)));
    };
    // For each folded source, the rules that its keys need.
    std::map<std::string, std::set<std::string>> needs;
    std::set<std::string> ruled;
    for (const Rule& rule : rules_) {
      const bool same_indices = fold(rule.sources[0]).indices == fold(rule.targets[0]).indices;
      needs[fold(rule.sources[0]).glob].insert({text_of(rule, true), text_of(rule, same_indices)});
      ruled.insert(rule.sources[0]);
    }
    for (const auto& [key, tensors] : rules_.empty() ? decltype(gaps_.loaded){} : gaps_.loaded) {
      if (!ruled.contains(key)) needs[fold(key).glob].insert("");
    }
    std::set<std::string> written;
    for (const Rule& rule : rules_) {
      const std::string text = text_of(rule, needs.at(fold(rule.sources[0]).glob).size() == 1);
      if (written.insert(text).second) text_ += text;
    }
  }

  std::string excuses() const {
    std::string text;
    Words aliases;
    std::set<std::string> sources, targets;
    std::map<Storage, std::string> stored;
    for (const auto& [key, tensors] : gaps_.loaded) {
      if (!sources_.empty()) stored.emplace(tensors.first->storage, key);
    }
    for (const auto& [key, leaf] : sources_) {
      const Converted& item = gaps_.left_over.at(key);
      const auto twin = item.tensor.storage.id != 0 ? stored.find(item.tensor.storage) : stored.end();
      if (twin != stored.end()) {
        aliases.push_back(fmt::format("{} = {}", in_quotes(key), in_quotes(twin->second)));
      } else {
        sources.insert(in_quotes(fold(item.changed ? key : item.sources.front()).glob));
      }
    }
    for (const auto& [key, leaf] : gaps_.missing) targets.insert(in_quotes(fold(key).glob));
    if (!aliases.empty()) text += fmt::format("# aliases = {{ {} }}\n", join(aliases));
    if (!targets.empty())
      text += fmt::format("# training_only = [{}]\n", join({targets.begin(), targets.end()}));
    if (!sources.empty())
      text += fmt::format("# inference_only = [{}]\n", join({sources.begin(), sources.end()}));
    return text.empty() ? ""
                        : "# Only if these are left out on purpose, and above every [[transforms]]:\n" + text;
  }

  Gaps gaps_;
  Tree sources_;
  std::deque<Tensor> kept_;
  std::vector<Rule> rules_;
  std::string text_;
};

}  // namespace

std::string suggest_rules(Gaps gaps) {
  const std::string text = Suggester(std::move(gaps)).run();
  return text.substr(text.starts_with('\n') ? 1 : 0);
}

}  // namespace ckptcheck
