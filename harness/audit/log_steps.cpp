// Steps that a log has twice. A correct resume redoes those after its checkpoint, with the same losses.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "harness/audit/rules.h"

namespace ckptcheck::audit {
namespace {

using Losses = std::map<std::int64_t, double>;

// Kernels that are not deterministic change the last bits, and logs round.
bool is_same_loss(double a, double b) {
  return std::abs(a - b) <= 1e-3 * std::max(std::abs(a), std::abs(b)) || (std::isnan(a) && std::isnan(b));
}

// As the epochs with an evaluation are. The last epoch may have one too.
bool are_even(std::set<std::int64_t> epochs, std::int64_t first, std::int64_t last) {
  epochs.erase(last);
  if (epochs.size() < 2) return true;
  const std::int64_t gap = *std::next(epochs.begin()) - *epochs.begin();
  return std::ranges::all_of(epochs, [&](std::int64_t each) { return (each - first + 1) % gap <= 1; }) &&
         *epochs.rbegin() - *epochs.begin() == gap * (std::ssize(epochs) - 1);
}

// Ranks, micro-batches and evaluations may each log a row for one step.
std::vector<LoggedLoss> one_row_for_each_step(std::vector<LoggedLoss> rows, const Clock& clock) {
  std::multiset<std::int64_t> doubled;
  for (std::size_t i = 1; i < rows.size(); ++i) {
    if (rows[i].step == rows[i - 1].step) doubled.insert(rows[i].step);
  }
  if (doubled.size() < std::max<std::size_t>(2, std::min(clock.times.size(), rows.size() / 8))) return rows;
  if (clock.unit == Clock::Unit::kEpoch && 4 * doubled.size() < rows.size() &&
      !are_even({doubled.begin(), doubled.end()}, rows.front().step, rows.back().step))
    return rows;
  rows.erase(std::ranges::unique(rows, {}, &LoggedLoss::step).begin(), rows.end());
  return rows;
}

class Reader {
 public:
  Reader(const Log& log, const Clock& clock)
      : log_(log),
        times_(clock.times),
        unit_(clock.unit == Clock::Unit::kStep ? "step" : "epoch"),
        rows_(one_row_for_each_step(log.rows, clock)),
        next_steps_(clock.unit == Clock::Unit::kStep ? 3 : 0) {}

  LogReading read() && {
    if (!counts_as_the_checkpoints_do()) return {};
    reading_.is_usable = true;
    Losses losses;  // of the attempt that the run has gone on from
    for (std::size_t i = 0; i < rows_.size(); ++i) {
      if (i > 0 && rows_[i].step <= rows_[i - 1].step) {
        judge(i, losses);
        losses.erase(losses.lower_bound(rows_[i].step), losses.end());
      }
      losses.emplace_hint(losses.end(), rows_[i].step, rows_[i].loss);
    }
    return std::move(reading_);
  }

 private:
  // It may count batches within an epoch, tokens or micro-batches instead, or have several writers.
  bool counts_as_the_checkpoints_do() const {
    if (rows_.size() < 2) return false;
    std::size_t setbacks = 0;
    for (std::size_t i = 1; i < rows_.size(); ++i) setbacks += rows_[i].step <= rows_[i - 1].step ? 1 : 0;
    const auto highest = static_cast<double>(std::ranges::max(rows_, {}, &LoggedLoss::step).step);
    const auto row_gap = static_cast<double>(std::abs(rows_[1].step - rows_[0].step));
    double save_gap = times_.size() == 1 ? times_[0] : 0;
    for (std::size_t i = 1; i < times_.size(); ++i) save_gap = std::max(save_gap, times_[i] - times_[i - 1]);
    return highest + row_gap >= times_.back() && highest <= times_.back() + save_gap + 1 &&
           setbacks <= 2 + rows_.size() / 10;
  }

  // Rotation may have removed the checkpoint, and then the interval of the others tells where it was.
  std::optional<double> save_within(double first, double last) const {
    const auto kept = std::ranges::upper_bound(times_, last);
    if (kept != times_.begin() && *std::prev(kept) >= first) return *std::prev(kept);
    std::int64_t interval = 0;
    for (const double time : times_)
      interval = std::gcd(interval, std::llround(time - (times_.size() > 1 ? times_[0] : 0)));
    if (interval == 0) return std::nullopt;
    const auto gap = static_cast<double>(interval);
    const double time = times_[0] + std::floor((last - times_[0]) / gap) * gap;
    return time >= first && time > 0 ? std::optional(time) : std::nullopt;
  }

  // How the steps that are redone from row `i` on differ. A lost optimizer shows only in the second.
  std::string change_from(std::size_t i, const Losses& losses) const {
    for (std::size_t j = i; j < rows_.size() && rows_[j].step <= rows_[i].step + next_steps_; ++j) {
      if (j > i && rows_[j].step <= rows_[j - 1].step) break;
      const auto earlier = losses.find(rows_[j].step);
      if (earlier == losses.end() || is_same_loss(earlier->second, rows_[j].loss)) continue;
      const std::string where =
          j == i ? "where the loss" : fmt::format("and the loss at step {}", rows_[j].step);
      return fmt::format(", {} is now {:.6g} instead of {:.6g}", where, rows_[j].loss, earlier->second);
    }
    return "";
  }

  void judge(std::size_t i, const Losses& losses) {
    const LoggedLoss& now = rows_[i];
    const auto from = static_cast<double>(rows_[i - 1].step);
    const auto to = static_cast<double>(now.step);
    const auto redone = losses.lower_bound(now.step);
    const bool is_start = redone == losses.begin() && now.step <= rows_[0].step;
    const bool is_same = redone->first != now.step || is_same_loss(redone->second, now.loss);
    // A summary of the run may repeat its last step.
    if (from == to && i + 1 == rows_.size()) return;
    const auto resumed =
        is_start ? std::nullopt
                 : save_within(
                       redone == losses.begin() ? to - 1 : static_cast<double>(std::prev(redone)->first), to);
    const auto later =
        static_cast<std::size_t>(std::ranges::upper_bound(times_, resumed.value_or(to - 1)) - times_.begin());
    const bool passes_a_save = later < times_.size() && times_[later] < from + (is_same && resumed ? 0 : 1);
    const auto after =
        resumed && !passes_a_save
            ? later
            : static_cast<std::size_t>(std::ranges::upper_bound(times_, from + 1) - times_.begin());
    // The weights were loaded if the loss goes on from where it was.
    const double progress = redone->second - rows_[i - 1].loss;
    const bool goes_on =
        progress > 0.2 * std::abs(redone->second) && now.loss - rows_[i - 1].loss < progress / 3;
    // There was nothing to resume from yet, unless rotation has removed it.
    if (is_start && !passes_a_save && !(goes_on && save_within(to, from))) return;
    reading_.restarts.push_back(after);
    if (is_start) reading_.restarts.push_back(0);
    const std::string jump = fmt::format("{} goes back from {} {} to {}", log_.name, unit_, from, to);
    const std::string change = change_from(i, losses);
    if (!passes_a_save && change.empty()) {
      return reading_.notes.push_back(jump + (redone->first == now.step
                                                  ? ", and repeats the loss there, as a correct resume does"
                                                  : ", where no earlier loss was logged to compare with"));
    }

    Sign sign{"steps_repeated", Component::kStep, after > 0 ? std::optional(after - 1) : std::nullopt,
              after < times_.size() ? std::optional(after) : std::nullopt};
    sign.seen = jump + change +
                (passes_a_save ? fmt::format(", although {} {} had been saved", unit_, times_[later]) : "");
    if (is_start && !passes_a_save) {
      sign.doubt =
          "The loss goes on from where it was, but a second phase that counts its own steps would look the "
          "same.";
    } else if (!passes_a_save) {
      sign.doubt =
          "The resume was not exact, unless the logged loss is a running mean or the settings were changed.";
    } else if (is_start) {
      if (!goes_on) sign.doubt = "The run may have been started afresh on purpose.";
    } else if (resumed || is_same || to < times_[0]) {
      sign.doubt =
          "The run may have been rolled back on purpose, or because the newer checkpoint was damaged.";
    }
    reading_.signs.push_back(std::move(sign));
  }

  const Log& log_;
  const std::vector<double>& times_;
  const char* unit_;
  std::vector<LoggedLoss> rows_;
  std::int64_t next_steps_;  // compared after the first that is redone; later, noise may have grown
  LogReading reading_;
};

}  // namespace

LogReading read_steps(const Log& log, const Clock& clock) {
  return clock.unit == Clock::Unit::kSave ? LogReading{} : Reader(log, clock).read();
}

}  // namespace ckptcheck::audit
