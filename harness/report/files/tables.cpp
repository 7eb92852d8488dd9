#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "harness/formats/json.h"
#include "harness/report/files/digest.h"
#include "harness/report/files/figures.h"

namespace ckptcheck {
namespace {

Element table_with(const Element& parent, const char* css_class, const Words& headings) {
  const Element table = parent.add("div", "scroll").add("table", css_class);
  const Element row = table.add("thead").add("tr");
  for (const std::string& heading : headings) row.add("th").text(heading);
  return table.add("tbody");
}

std::string spaced(std::string name) {
  std::replace(name.begin(), name.end(), '_', ' ');
  return name;
}

// "write 4 KiB to a" gives "a"; anything else nothing.
std::string file_written(const std::string& operation) {
  return operation.starts_with("write ") ? operation.substr(operation.find(" to ") + 4) : "";
}

void draw_state(const Element& cell, const Value& state) {
  const std::string outcome = text_of(state, "outcome");
  Words lines{fmt::format("{}: {}", text_of(state, "name"), spaced(outcome)), text_of(state, "harm"),
              spaced(text_of(state, "cause"))};
  std::erase(lines, "");
  const char* mark = state.find("cause") != nullptr ? "×" : outcome == "undecided" ? "?" : "";
  cell.add("i", "state " + outcome).set("title", join(lines, "\n")).text(mark);
}

}  // namespace

void draw_crash(const Element& parent, const Value& crash) {
  constexpr std::size_t kMostSeparateRows = 40;
  const Words operations = texts_of(crash, "operations");
  std::multimap<std::size_t, const Value*> states;
  for (const Value& state : items_of(crash, "states"))
    states.emplace(std::min(static_cast<std::size_t>(field_of(state, "after").number()), operations.size()),
                   &state);

  const Element figure = parent.add("figure");
  const Element body =
      table_with(figure, "crash", {"", "after this operation", "each state, and where training ends up"});
  for (std::size_t first = 0, last = 0; first <= operations.size(); first = ++last) {
    const std::string file =
        first > 0 && operations.size() > kMostSeparateRows ? file_written(operations[first - 1]) : "";
    while (!file.empty() && last < operations.size() && file_written(operations[last]) == file) ++last;
    const Element row = body.add("tr");
    row.add("td", "number")
        .text(first == 0     ? ""
              : last > first ? fmt::format("{}-{}", first, last)
                             : std::to_string(first));
    row.add("td", "mono")
        .text(operations.empty() ? "the finished save"
              : first == 0       ? "before the save"
              : last > first     ? "writes to " + file
                                 : operations[first - 1]);
    const Element cell = row.add("td");
    for (auto each = states.lower_bound(first); each != states.upper_bound(last); ++each)
      draw_state(cell, *each->second);
  }
  const Element legend = figure.add("figcaption", "legend");
  for (const Field& outcome : fields_of(crash, "outcomes"))
    legend.add("span", outcome.key).text(fmt::format("{} {}", outcome.value.show(), spaced(outcome.key)));
}

void draw_dispositions(const Element& parent, const Value::List& dispositions) {
  constexpr std::size_t kMostRows = 100;
  constexpr std::size_t kKeysInView = 3;
  // What decides the verdict comes first, so that it is never among the rows that are left out.
  static const Words kDeciding{"lost", "unproven", "noisy"};
  std::map<std::tuple<std::ptrdiff_t, std::string, std::string>, Words> groups;
  for (const Value& each : dispositions) {
    const std::string name = text_of(each, "disposition");
    const std::ptrdiff_t rank = std::find(kDeciding.begin(), kDeciding.end(), name) - kDeciding.begin();
    groups[{rank, name, text_of(each, "evidence")}].push_back(text_of(each, "key"));
  }
  const Element body = table_with(parent, "dispositions", {"disposition", "keys that differ", "evidence"});
  std::size_t rows = 0;
  std::size_t keys_left = dispositions.size();
  for (const auto& [group, keys] : groups) {
    if (rows++ == kMostRows) break;
    const auto& [rank, name, evidence] = group;
    keys_left -= keys.size();
    const Element row = body.add("tr");
    row.add("td", name == "lost" ? "gap" : "").text(name);
    const Element cell = row.add("td", "mono");
    if (keys.size() > kKeysInView) {
      const Element all = cell.add("details");
      all.add("summary").text(join_some(keys, kKeysInView));
      all.add("div").text(join(keys, "\n"));
    } else {
      cell.text(join(keys));
    }
    row.add("td").text(evidence);
  }
  if (keys_left > 0) {
    parent.add("p", "quiet")
        .text(
            fmt::format("And {}; see report.json.", counted(static_cast<long long>(keys_left), "more key")));
  }
}

void draw_faults(const Element& parent, const Value::List& faults) {
  const auto family_of = [](const Value& result) {
    const std::string name = text_of(result, "name");
    return name.substr(0, name.find('/'));
  };
  std::set<std::string> families;
  for (const Value& fault : faults) {
    for (const Value& result : items_of(fault, "cases")) families.insert(family_of(result));
  }
  Words headings{"", "fault", "named"};
  headings.insert(headings.end(), families.begin(), families.end());
  const Element body = table_with(parent, "faults", headings);
  for (const bool caught : {false, true}) {
    for (const Value& fault : faults) {
      if (field_of(fault, "caught") != caught) continue;
      const Element row = body.add("tr");
      const bool errs = fault.find("error") != nullptr;
      const Element badge = row.add("td").add("span", caught ? "badge PASS"
                                                      : errs ? "badge ERROR"
                                                             : "badge FAIL");
      badge.text(caught ? "caught" : errs ? "error" : "escapes");
      if (!caught) badge.set("title", escape_of(fault));
      row.add("td", "mono").text(text_of(fault, "name"));
      const bool misnamed = caught && field_of(fault, "diagnosed") != true;
      row.add("td", misnamed ? "misnamed" : "")
          .text(text_of(fault, "component") +
                (misnamed ? ", but it is in " + text_of(fault, "expected_component") : ""));
      std::map<std::string, Words> catches;
      for (const Value& result : items_of(fault, "cases"))
        catches[family_of(result)].push_back(text_of(result, "name"));
      for (const std::string& family : families) {
        const Words& names = catches[family];
        const Element cell = row.add("td", names.empty() ? "" : "catches");
        if (!names.empty()) cell.set("title", join(names, "\n")).text(std::to_string(names.size()));
      }
    }
  }
}

std::string draw_keys(const Element& parent, const Value& keys, const std::string& id) {
  std::map<std::string, int> categories;
  Value::List rows;
  for (const Value& entry : items_of(keys, "entries")) {
    const bool is_source = entry.find("source_key") != nullptr;
    const std::string category = text_of(entry, "category");
    ++categories[category];
    rows.emplace_back(Value::List{visible(text_of(entry, is_source ? "source_key" : "target_key")),
                                  is_source ? "source" : "target", category,
                                  visible(join_some(texts_of(entry, "sources"))),
                                  visible(join(texts_of(entry, "transforms")))});
  }
  const Element box = parent.add("div", "keys").set("data-rows", id);
  box.add("p").text(fmt::format("Key coverage is {}: {} loaded, {} missing, {} unexpected.",
                                text_of(keys, "status"), text_of(keys, "loaded"), text_of(keys, "missing"),
                                text_of(keys, "unexpected")));
  const Element controls = box.add("div", "controls");
  controls.add("input")
      .set("type", "search")
      .set("placeholder", "Filter keys")
      .set("aria-label", "Filter keys");
  const Element choice = controls.add("select").set("aria-label", "Category");
  choice.add("option").set("value", "").text("all categories");
  for (const auto& [name, count] : categories)
    choice.add("option").set("value", name).text(fmt::format("{} ({})", name, count));
  controls.add("button", "previous").text("Previous");
  controls.add("button", "next").text("Next");
  controls.add("output");
  table_with(box, "mono", {"key", "side", "category", "from", "transforms"});
  return to_json(rows);
}

}  // namespace ckptcheck
