// An audited run: its loss, learning rate and norms, with each save and each suspect restart.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "harness/report/files/digest.h"
#include "harness/report/files/figures.h"

namespace ckptcheck {
namespace {

constexpr double kWidth = 940, kLeft = 86, kRight = 16, kTop = 24, kPlot = 84, kGap = 34;

struct Point {
  double at, value;
};

struct Panel {
  std::string title;
  std::vector<Point> points;
  bool is_logged;
};

std::vector<Panel> panels_of(const Value& run) {
  std::vector<Panel> panels;
  const auto add = [&](const char* title, const char* logged, const auto& value_in) {
    Panel panel{title, {}, true};
    for (const Value& point : items_of(run, logged)) {
      const Value::List& pair = *point.as<Value::List>();
      if (std::isfinite(pair[1].number())) panel.points.push_back({pair[0].number(), pair[1].number()});
    }
    panel.is_logged = !panel.points.empty();
    for (const Value& save : items_of(run, panel.is_logged ? "" : "saves")) {
      if (const Value value = value_in(save); value.is_number() && std::isfinite(value.number()))
        panel.points.push_back({field_of(save, "at").number(), value.number()});
    }
    if (!panel.points.empty()) panels.push_back(std::move(panel));
  };
  add("loss", "loss", [](const Value&) { return Value(); });
  add("learning rate", "learning_rate", [](const Value& save) { return field_of(save, "learning_rate"); });
  for (const auto& [key, title] : {std::pair{"weights", "norm of the weights"},
                                   {"first_moment", "norm of the first moments"},
                                   {"second_moment", "norm of the second moments"}})
    add(title, "", [key = key](const Value& save) { return field_of(field_of(save, "norms"), key); });
  return panels;
}

struct Range {
  double least = std::numeric_limits<double>::infinity();
  double most = -std::numeric_limits<double>::infinity();

  void add(double value) {
    least = std::min(least, value);
    most = std::max(most, value);
  }
  double share(double value) const {
    return most > least ? (value / 2 - least / 2) / (most / 2 - least / 2) : 0.5;
  }
};

// Panels that share an axis. Logs have steps, so they get a chart of their own if the saves have none.
class Chart {
 public:
  Chart(const Element& parent, std::vector<Panel> panels, const Value& marks, std::string unit)
      : panels_(std::move(panels)),
        marks_(marks),
        unit_(std::move(unit)),
        bottom_(kTop + (kPlot + kGap) * static_cast<double>(panels_.size()) - kGap),
        svg_(parent.add("svg", "run")) {
    svg_.set("role", "img")
        .set("viewBox", fmt::format("0 0 {} {}", kWidth, bottom_ + kGap + 8))
        .set("aria-label", "The run by " + unit_);
    for (const Panel& panel : panels_) {
      for (const Point& point : panel.points) axis_.add(point.at);
    }
    for (const Value& save : items_of(marks_, "saves")) axis_.add(field_of(save, "at").number());
  }

  void draw() const {
    for (const Value& finding : items_of(marks_, "findings")) draw_restart(finding);
    // A faulty save must not lie under another of the same step.
    for (const bool is_faulty : {false, true}) {
      for (const Value& save : items_of(marks_, "saves")) {
        if (needs_attention(save) == is_faulty) draw_save(save);
      }
    }
    for (std::size_t i = 0; i < panels_.size(); ++i)
      draw_panel(panels_[i], kTop + (kPlot + kGap) * static_cast<double>(i));
    const double rough = std::max(1.0, (axis_.most - axis_.least) / 10);
    const double power = std::pow(10, std::floor(std::log10(rough)));
    const double gap = power * (rough <= power ? 1 : rough <= 2 * power ? 2 : rough <= 5 * power ? 5 : 10);
    for (int i = 0; i <= 10; ++i) {
      const double at = (std::ceil(axis_.least / gap) + i) * gap;
      if (at <= axis_.most) text(x(at), bottom_ + kGap, fmt::format("{:.0f}", at), "tick");
    }
    text(kLeft - 24, bottom_ + kGap, unit_, "left");
  }

 private:
  double x(double at) const { return kLeft + (kWidth - kLeft - kRight) * axis_.share(at); }
  void text(double left, double top, const std::string& words, const char* css_class) const {
    svg_.add("text", css_class).set("x", left).set("y", top).text(words);
  }

  double x_of_save(const Value& path, double otherwise) const {
    for (const Value& save : items_of(marks_, "saves")) {
      if (field_of(save, "path") == path) return x(field_of(save, "at").number());
    }
    return x(otherwise);
  }

  void draw_restart(const Value& finding) const {
    constexpr double kNarrowest = 6;
    const Value::List& between = items_of(field_of(finding, "facts"), "between");
    const auto [left, right] =
        std::minmax({x_of_save(between.at(0), axis_.least), x_of_save(between.at(1), axis_.most)});
    const Element band = svg_.add("rect", "restart " + text_of(finding, "status"));
    band.set("x", std::min(left, right - kNarrowest))
        .set("y", kTop)
        .set("width", std::max(right - left, kNarrowest))
        .set("height", bottom_ - kTop);
    band.add("title").text(text_of(finding, "message"));
  }

  void draw_save(const Value& save) const {
    const double at = x(field_of(save, "at").number());
    const Element group = svg_.add("g", "save " + text_of(save, "status"));
    group.add("title").text(
        fmt::format("{}: {}", text_of(save, "name"), replaced(text_of(save, "condition"), "_", " ")));
    group.add("path", "rule").set("d", fmt::format("M{:.1f} {}V{}", at, kTop, bottom_));
    group.add("path", "marker").set("d", fmt::format("M{:.1f} {}l6 11h-12z", at, bottom_ + 5));
  }

  void draw_panel(const Panel& panel, double top) const {
    Range range;
    for (const Point& point : panel.points) range.add(point.value);
    const auto y = [&](double value) { return top + kPlot * (1 - range.share(value)); };
    text(kLeft, top - 8, panel.title, "panel");
    for (const double value : {range.least, range.most}) {
      svg_.add("path", "rule").set("d", fmt::format("M{} {:.1f}H{}", kLeft, y(value), kWidth - kRight));
      text(kLeft - 8, y(value) + 4, fmt::format("{:.4g}", value), "left");
    }
    const Element group = svg_.add("g", "resumed");
    // Steps that were run again get a line of their own.
    Words lines(1);
    for (std::size_t i = 0; i < panel.points.size(); ++i) {
      const Point& point = panel.points[i];
      if (i > 0 && point.at < panel.points[i - 1].at) lines.emplace_back();
      lines.back() += fmt::format("{:.1f},{:.1f} ", x(point.at), y(point.value));
      if (panel.is_logged && panel.points.size() > 1) continue;
      const Element dot = group.add("circle").set("r", 3).set("cx", x(point.at)).set("cy", y(point.value));
      dot.add("title").text(fmt::format("{} {}: {:.6g}", unit_, point.at, point.value));
    }
    for (const std::string& line : lines) group.add("polyline").set("points", line);
  }

  std::vector<Panel> panels_;
  const Value& marks_;
  std::string unit_;
  double bottom_;
  Element svg_;
  Range axis_;
};

}  // namespace

void draw_run(const Element& parent, const Value& run) {
  std::vector<Panel> panels = panels_of(run);
  if (panels.empty()) return;
  parent.add("h2").text("The run in " + text_of(run, "run"));
  const Element figure = parent.add("figure");
  if (text_of(run, "unit") != "step") {
    const auto saved = std::stable_partition(panels.begin(), panels.end(),
                                             [](const Panel& panel) { return panel.is_logged; });
    if (saved != panels.begin()) Chart(figure, {panels.begin(), saved}, Value(), "step").draw();
    panels.erase(panels.begin(), saved);
  }
  if (!panels.empty()) Chart(figure, std::move(panels), run, text_of(run, "unit")).draw();
  const Element legend = figure.add("figcaption", "legend");
  legend.add("span", "marker PASS").text("a save");
  legend.add("span", "marker FAIL").text("a faulty save");
  legend.add("span", "restart FAIL").text("a restart that lost state");
  legend.add("span", "restart INCONCLUSIVE").text("a suspect restart");
}

}  // namespace ckptcheck
