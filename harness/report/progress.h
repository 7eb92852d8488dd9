#pragma once

#include <cstdio>
#include <map>
#include <set>
#include <string>

#include "harness/suite/suite.h"

namespace ckptcheck {

// Prints each verdict as it comes, but leaves skips to closing_text. If `status` is a terminal, its last line
// shows what is running.
class Progress {
 public:
  // With no `verdicts` stream, only the status line is shown.
  Progress(std::FILE* verdicts, std::FILE* status, std::function<std::string(const CaseResult&)> line_of)
      : verdicts_(verdicts), status_(status), line_of_(std::move(line_of)) {}
  Progress(std::FILE* verdicts, std::FILE* status, bool colour);

  // It refers to this object.
  SuiteListener listener();

  void started(const std::string& name);
  void experiments(const std::string& name, const std::string& what);
  void finished(const CaseResult& result, std::size_t total);

 private:
  std::string status_text() const;

  std::FILE* verdicts_;
  std::FILE* status_;
  std::function<std::string(const CaseResult&)> line_of_;
  std::multiset<std::string> running_;
  std::map<std::string, std::string> experiments_;
  std::size_t done_ = 0;
  std::size_t total_ = 0;
};

}  // namespace ckptcheck
