#pragma once

#include "harness/judge/text_changes.h"
#include "harness/record/record.h"

// Which differences in a file follow from the command line or the folder of the run that wrote it. This goes
// by values, and never by what a key is called.
namespace ckptcheck {

// With "{out}" for the run's output folder, in its keys and its strings.
Contents without_folder(Contents contents, const Record& run);

class LaunchRule {
 public:
  // The contents are `without_folder`, and must outlive this. `at_cut` is the same file as the first run left
  // it, if it did: what is equal there and in the control does not move with training.
  LaunchRule(const Record& writer, const Record& control, const Contents& actual, const Contents& expected,
             const Contents* at_cut);

  // The places in a key's value that the launch does not explain. A value that is no string is one place.
  std::vector<TextChange> unexplained(const std::string& key) const;

 private:
  struct Setting {
    std::optional<bool> is_constant;
    bool among_arguments = false;
  };

  bool explains(const TextChange& change, const Setting& setting) const;
  bool is_position(const std::string& word) const;
  bool is_among_arguments(const std::string& key) const;
  bool is_in_argument_list(const std::string& key) const;

  const Contents& actual_;
  const Contents& expected_;
  const Contents* at_cut_;
  Words command_, usual_command_;
  Words own_, usual_, shared_;  // the words that only the writer was given, only the control, and both
  std::optional<std::int64_t> cut_;
  mutable std::map<std::string, bool> argument_tables_;
};

}  // namespace ckptcheck
