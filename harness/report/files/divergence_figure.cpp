#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "harness/report/files/digest.h"
#include "harness/report/files/figures.h"

namespace ckptcheck {
namespace {

constexpr double kWidth = 940, kLeft = 86, kTop = 26, kPlot = 150, kAxis = 30, kRow = 19;

std::optional<double> finite_at(const Value& moment, const char* key) {
  const Value& loss = field_of(moment, key);
  return loss.is_number() && std::isfinite(loss.number()) ? std::optional(loss.number()) : std::nullopt;
}

bool is_off_scale(const Value& moment, const char* key) {
  return moment.find(key) != nullptr && !finite_at(moment, key);
}

// In causal order, and only those that were observed.
Words rows_of(const Value::List& moments) {
  Words rows{"keys",      "step",      "data",    "rng",     "schedule", "scaler", "loss",
             "gradients", "optimizer", "weights", "buffers", "ema",      "other"};
  std::erase_if(rows, [&](const std::string& row) {
    return std::none_of(moments.begin(), moments.end(), [&](const Value& moment) {
      return contains(texts_of(moment, "equal"), row) || field_of(moment, "differs").find(row) != nullptr;
    });
  });
  return rows;
}

std::string name_of_moment(const Value& moment) {
  const std::string kind = text_of(moment, "kind");
  return kind == "end" ? "the end"
                       : (kind == "resume" ? "the resume after step " : "step ") + text_of(moment, "step");
}

class Figure {
 public:
  Figure(const Element& parent, const Value::List& moments)
      : moments_(moments),
        rows_(rows_of(moments)),
        column_((kWidth - kLeft) / static_cast<double>(moments.size())),
        height_(kTop + kPlot + kAxis + kRow * static_cast<double>(rows_.size())),
        svg_(parent.add("svg", "divergence").set("role", "img")) {
    svg_.set("viewBox", fmt::format("0 0 {} {}", kWidth, height_));
    svg_.set("aria-label", "The losses of both runs, and the components that differ at each step");
    for (const Value& moment : moments_) {
      for (const char* key : {"loss", "control_loss"}) {
        if (const auto loss = finite_at(moment, key)) {
          least_ = std::min(least_, *loss);
          most_ = std::max(most_, *loss);
        }
      }
    }
  }

  void draw() const {
    draw_axes();
    draw_losses("control_loss", "control", 22);
    draw_losses("loss", "resumed", 10);
    draw_grid();
  }

 private:
  double x(std::size_t moment) const { return kLeft + (static_cast<double>(moment) + 0.5) * column_; }
  double y(double loss) const {
    return kTop + kPlot * (most_ > least_ ? (most_ / 2 - loss / 2) / (most_ / 2 - least_ / 2) : 0.5);
  }

  // Of a long run, only some moments are kept.
  bool follows_gap(std::size_t moment) const { return moments_[moment].find("omitted_before") != nullptr; }

  void label(double at_x, double at_y, const std::string& text, const char* css_class) const {
    svg_.add("text", css_class).set("x", at_x).set("y", at_y).text(text);
  }
  void line(double x1, double y1, double x2, double y2, const char* css_class) const {
    svg_.add("line", css_class).set("x1", x1).set("y1", y1).set("x2", x2).set("y2", y2);
  }

  void draw_axes() const {
    constexpr double kLabelWidth = 44;
    for (const double share : {0.0, 0.5, 1.0}) {
      if (least_ > most_ || (least_ == most_ && share > 0)) break;
      const double loss = least_ * (1 - share) + most_ * share;
      line(kLeft, y(loss), kWidth, y(loss), "rule");
      label(kLeft - 8, y(loss) + 4, fmt::format("{:.4g}", loss), "left");
    }
    label(kLeft - 8, kTop - 14, "loss", "left");
    label(kLeft - 8, kTop + kPlot + 21, "step", "left");
    double free_from = 0;
    for (std::size_t i = 0; i < moments_.size(); ++i) {
      const std::string kind = text_of(moments_[i], "kind");
      if (follows_gap(i)) {
        const double edge = x(i) - column_ / 2;
        line(edge, kTop, edge, height_, "gap");
        svg_.add("text", "tick gap-label")
            .set("x", edge)
            .set("y", kTop - 3)
            .text("⋯")
            .add("title")
            .text(text_of(moments_[i], "omitted_before") + " moments are left out");
      }
      if (kind == "resume") {
        line(x(i), kTop - 8, x(i), kTop + kPlot + kAxis - 2, "cut");
        label(x(i), kTop - 14, "cut after step " + text_of(moments_[i], "step"), "cut-label");
      } else if (kind == "end" || (x(i) >= free_from && x(moments_.size() - 1) - x(i) >= kLabelWidth)) {
        label(x(i), kTop + kPlot + 21, kind == "end" ? "end" : text_of(moments_[i], "step"), "tick");
        free_from = x(i) + kLabelWidth;
      }
    }
  }

  void draw_losses(const char* key, const char* css_class, double mark_offset) const {
    const Element group = svg_.add("g", css_class);
    std::string points;
    const auto end_line = [&] {
      if (!points.empty()) group.add("polyline").set("points", std::exchange(points, ""));
    };
    for (std::size_t i = 0; i < moments_.size(); ++i) {
      const auto loss = finite_at(moments_[i], key);
      if (follows_gap(i)) end_line();
      if (is_off_scale(moments_[i], key)) {
        end_line();
        group.add("text", "off-scale")
            .set("x", x(i))
            .set("y", kTop + mark_offset)
            .text("×")
            .add("title")
            .text(fmt::format("{}: {}", name_of_moment(moments_[i]), text_of(moments_[i], key)));
      }
      if (!loss) continue;
      points += fmt::format("{:.1f},{:.1f} ", x(i), y(*loss));
      const Element dot =
          group.add("circle").set("cx", x(i)).set("cy", y(*loss)).set("r", std::min(3.0, column_ / 4));
      dot.add("title").text(fmt::format("{}: {}", name_of_moment(moments_[i]), *loss));
    }
    end_line();
  }

  void draw_grid() const {
    for (std::size_t row = 0; row < rows_.size(); ++row) {
      const std::string& component = rows_[row];
      const double top = kTop + kPlot + kAxis + kRow * static_cast<double>(row);
      label(kLeft - 8, top + 13, component, "left");
      for (std::size_t i = 0; i < moments_.size(); ++i) {
        const std::string how = text_of(field_of(moments_[i], "differs"), component);
        const bool equal = contains(texts_of(moments_[i], "equal"), component);
        const Element cell = svg_.add("rect", !how.empty() ? "differs" : equal ? "equal" : "unseen");
        cell.set("x", x(i) - column_ / 2 + 1)
            .set("y", top + 1)
            .set("width", column_ - 2)
            .set("height", kRow - 2)
            .set("rx", 2);
        cell.add("title").text(fmt::format("{} at {}: {}", component, name_of_moment(moments_[i]),
                                           !how.empty() ? how
                                           : equal      ? "equal"
                                                        : "not compared"));
        if (!how.empty()) label(x(i), top + 13.5, "≠", "mark");
      }
    }
  }

  const Value::List& moments_;
  Words rows_;
  double column_;
  double height_;
  Element svg_;
  double least_ = std::numeric_limits<double>::infinity();
  double most_ = -std::numeric_limits<double>::infinity();
};

}  // namespace

void draw_divergence(const Element& parent, const Value& divergence) {
  const Element figure = parent.add("figure");
  Figure(figure, items_of(divergence, "moments")).draw();
  const Element legend = figure.add("figcaption", "legend");
  legend.add("span", "control").text(fmt::format("unbroken run \"{}\"", text_of(divergence, "control")));
  legend.add("span", "resumed").text(fmt::format("resumed run \"{}\"", text_of(divergence, "run")));
  legend.add("span", "equal").text("equal");
  legend.add("span", "differs").text("differs");
  legend.add("span", "unseen").text("not compared");
  const Value::List& moments = items_of(divergence, "moments");
  const auto has_mark = [](const Value& each) {
    return is_off_scale(each, "loss") || is_off_scale(each, "control_loss");
  };
  if (std::any_of(moments.begin(), moments.end(), has_mark)) legend.add("small").text("× NaN or infinite");
}

}  // namespace ckptcheck
