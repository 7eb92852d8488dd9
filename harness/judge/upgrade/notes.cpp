#include "harness/judge/upgrade/notes.h"

namespace ckptcheck {

void note_rules(const RestoredState& start, Judgement& judgement) {
  if (!start.unused_rules.empty())
    judgement.notes.insert(
        fmt::format("No pinned parameter matches these transforms: {}.", join(start.unused_rules)));
  Words renames;
  for (const auto& [from, to] : start.renamed) {
    if (from.starts_with("weights/"))
      renames.push_back(fmt::format("{} as {}", from.substr(8), to.substr(to.find('/') + 1)));
  }
  if (!renames.empty())
    judgement.notes.insert(fmt::format("With no rule, equal values show {}.", join_some(renames, 2)));
}

void note_what_was_compared(const RankAgainstPin& first, const LastSave& save, const Words& changes,
                            Judgement& judgement) {
  Words exact, close;
  if (first.start.compared > 0)
    exact.push_back(
        fmt::format("the restored state ({})", counted(std::int64_t(first.start.compared), "value")));
  if (first.inputs.shows_data && first.inputs.batches_are_exact) exact.emplace_back("every batch");
  if (first.inputs.shows_data && !first.inputs.batches_are_exact)
    close.emplace_back("the batches, as far as their samples and the losses show them");
  if (first.inputs.shows_rates) exact.emplace_back("every learning rate");
  const LossComparison& losses = first.losses;
  if (losses.compared > 0) {
    const std::string text = fmt::format("{} {}", losses.compared, losses.compared == 1 ? "loss" : "losses");
    losses.largest_gap == 0
        ? exact.push_back(text)
        : close.push_back(fmt::format("{} (the largest relative gap is {:.1e}, and the largest bound {:.1e})",
                                      text, losses.largest_gap, losses.largest_bound));
  }
  if (save.compared > 0)
    (save.is_exact ? exact : close)
        .push_back(counted(std::int64_t(save.compared), "value") + " of the last save");

  std::string note = changes.empty() ? "" : fmt::format("Today's run has {}. ", join(changes));
  if (!exact.empty()) note += fmt::format("Equal to the pin: {}.", join(exact));
  if (!close.empty())
    note += fmt::format("{}Equal within rounding: {}.", exact.empty() ? "" : " ", join(close, "; "));
  judgement.notes.insert(note);

  std::set<std::string>& unobserved = judgement.unobserved;
  if (first.start.compared == 0) unobserved.emplace("restored state");
  if (!first.inputs.shows_data) unobserved.emplace("data");
  if (losses.compared == 0) unobserved.emplace("losses");
  if (save.compared == 0) unobserved.emplace("checkpoint");
  if (!first.start.unverified.empty())
    unobserved.insert("the restored " + join_some(first.start.unverified, 2));
  if (!save.lone.empty()) unobserved.insert("the saved " + join_some(save.lone, 2));
  for (const std::string& label : first.start.rebuilt) {
    judgement.rulings.add(
        label, {Disposition::kInert, "the code makes it, and the losses agree although it differs"});
  }
}

}  // namespace ckptcheck
