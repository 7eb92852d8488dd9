#include "harness/compare/renames.h"

#include <algorithm>
#include <map>
#include <optional>
#include <unordered_map>

namespace ckptcheck {
namespace {

// Each round looks at a sample of the keys that are left, so the work is linear in their number.
constexpr std::size_t kSample = 48;
constexpr int kRounds = 6;

bool is_separator(char letter) { return letter == '.' || letter == '/'; }
bool starts_part(std::string_view key, std::size_t at) { return at == 0 || is_separator(key[at - 1]); }

// What two keys share at their two ends, in whole parts.
struct Overlap {
  std::size_t head = 0, tail = 0;  // bytes
  std::size_t parts = 0;
};

Overlap overlap_of(std::string_view a, std::string_view b) {
  Overlap shared;
  const std::size_t shortest = std::min(a.size(), b.size());
  for (std::size_t size = 1; size <= shortest && a[a.size() - size] == b[b.size() - size]; ++size) {
    if (!starts_part(a, a.size() - size) || !starts_part(b, b.size() - size)) continue;
    shared.tail = size;
    ++shared.parts;
  }
  for (std::size_t at = 0; at < shortest - shared.tail && a[at] == b[at]; ++at) {
    if (!is_separator(a[at])) continue;
    shared.head = at + 1;
    ++shared.parts;
  }
  return shared;
}

std::optional<std::string> replaced(std::string key, const std::string& from, const std::string& to,
                                    bool at_start) {
  const bool is_last = !from.empty() && !is_separator(from.back());
  for (std::size_t at = key.find(from); at != std::string::npos && (at == 0 || !at_start);
       at = key.find(from, at + 1)) {
    if (starts_part(key, at) && (!is_last || at + from.size() == key.size()))
      return key.replace(at, from.size(), to);
  }
  return std::nullopt;
}

// The keys of one side that have no partner yet.
struct Side {
  explicit Side(const Words& all) : keys(all) {
    for (std::size_t i = 0; i < keys.size(); ++i) left.emplace(keys[i], i);
  }

  std::vector<std::size_t> indices() const {
    std::vector<std::size_t> open;
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (left.contains(keys[i])) open.push_back(i);
    }
    return open;
  }

  const Words& keys;
  std::unordered_map<std::string_view, std::size_t> left;
};

class Guesser {
 public:
  Guesser(const Words& from, const Words& to, const std::function<bool(std::size_t, std::size_t)>& fits)
      : from_(from), to_(to), fits_(fits) {}

  std::vector<Rename> run() {
    std::vector<Rename> renames;
    for (int round = 0; round < kRounds; ++round) {
      const std::size_t before = renames.size();
      for (Rename& rename : candidates()) {
        pair_up(rename);
        if (!rename.pairs.empty()) renames.push_back(std::move(rename));
      }
      if (renames.size() == before) break;
    }
    std::stable_sort(renames.begin(), renames.end(),
                     [](const Rename& a, const Rename& b) { return a.pairs.size() > b.pairs.size(); });
    return renames;
  }

 private:
  // Each sampled key votes for the change that leads to its closest partner, if only one is that close.
  std::vector<Rename> candidates() const {
    const std::vector<std::size_t> sources = from_.indices();
    const std::vector<std::size_t> targets = to_.indices();
    std::map<std::tuple<std::string, std::string, bool>, std::size_t> votes;
    const std::size_t sample = std::min(kSample, sources.size());
    for (std::size_t i = 0; i < sample; ++i) {
      const std::size_t source = sources[i * sources.size() / sample];
      const std::string& key = from_.keys[source];
      Overlap best;
      const std::string* partner = nullptr;
      for (const std::size_t target : targets) {
        const Overlap shared = overlap_of(key, to_.keys[target]);
        if (shared.parts == 0 || shared.parts < best.parts || !fits_(source, target)) continue;
        partner = shared.parts > best.parts ? &to_.keys[target] : nullptr;
        best = shared;
      }
      const auto middle = [&](const std::string& whole) {
        return whole.substr(best.head, whole.size() - best.head - best.tail);
      };
      if (partner != nullptr) votes[{middle(key), middle(*partner), best.head == 0}] += best.parts;
    }
    std::vector<Rename> renames;
    renames.reserve(votes.size());
    for (const auto& [change, count] : votes)
      renames.push_back({std::get<0>(change), std::get<1>(change), std::get<2>(change)});
    std::stable_sort(renames.begin(), renames.end(), [&](const Rename& a, const Rename& b) {
      return votes.at({a.from, a.to, a.at_start}) > votes.at({b.from, b.to, b.at_start});
    });
    return renames;
  }

  void pair_up(Rename& rename) {
    // An insertion could be anywhere, so it is found as a removal from the other side.
    const bool backwards = rename.from.empty();
    Side& near = backwards ? to_ : from_;
    Side& far = backwards ? from_ : to_;
    for (std::size_t index = 0; index < near.keys.size(); ++index) {
      const auto key = replaced(near.keys[index], backwards ? rename.to : rename.from,
                                backwards ? rename.from : rename.to, rename.at_start);
      const auto partner = key && near.left.contains(near.keys[index]) ? far.left.find(*key) : far.left.end();
      if (partner == far.left.end()) continue;
      const auto pair = backwards ? std::pair(partner->second, index) : std::pair(index, partner->second);
      if (!fits_(pair.first, pair.second)) continue;
      rename.pairs.push_back(pair);
      far.left.erase(partner);
      near.left.erase(near.keys[index]);
    }
  }

  Side from_, to_;
  const std::function<bool(std::size_t, std::size_t)>& fits_;
};

}  // namespace

std::vector<Rename> guess_renames(const Words& from, const Words& to,
                                  const std::function<bool(std::size_t, std::size_t)>& fits) {
  return Guesser(from, to, fits).run();
}

}  // namespace ckptcheck
