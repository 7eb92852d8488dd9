#include "harness/record/census.h"

#include <algorithm>

#include "harness/formats/disk.h"
#include "harness/formats/json.h"

namespace ckptcheck {

const LiveValues* Census::look(std::string_view at) const {
  const auto found = std::ranges::find(looks, at, &Look::at);
  return found != looks.end() ? &found->values : nullptr;
}

Census read_census(const Node& root) {
  if (const Node version = root.at("version"); version.integer() != 1)
    version.fail(fmt::format("this release reads a census of version 1, not {}", version.integer()));
  Census census{.rank = root.at("rank").integer(0),
                .updates = root.at("updates").integer(),
                .pending = root.at("pending").integer(0),
                .left_out = root.texts_at("left_out"),
                .failure = root.at("failure").text(),
                .versions = root.at("versions").value(),
                .notes = root.at("notes").value()};
  for (const Node& look : root.items_at("looks")) {
    LiveValues& values = census.looks.emplace_back(Census::Look{look.at("at").text()}).values;
    for (const Node& each : look.at("values").fields()) values.emplace(each.key(), each.value());
  }
  if (const auto moving = root.find("moving")) {
    const Words paths = moving->texts();
    census.moving.emplace(paths.begin(), paths.end());
  }
  if (const auto seconds = root.find("seconds_training")) census.seconds_training = seconds->number(0);
  for (const Node& each : root.fields_at("unhooked")) census.unhooked[each.key()] = each.text();
  return census;
}

Censuses read_censuses(const fs::path& probe_folder) {
  const auto extent = [](const Census& census) {
    return std::pair(census.updates, census.looks.empty() ? 0 : census.looks.front().values.size());
  };
  std::map<std::int64_t, std::shared_ptr<const Census>> by_rank;
  for (const fs::path& file : entries_now(probe_folder)) {
    if (file.extension() != ".census") continue;
    const Value document = read_json(file);
    auto census = std::make_shared<const Census>(read_census(Node(document, file.string())));
    auto& known = by_rank[census->rank];
    if (!known || extent(*known) < extent(*census)) known = std::move(census);
  }
  Censuses all;
  for (auto& [rank, census] : by_rank) all.push_back(std::move(census));
  return all;
}

}  // namespace ckptcheck
