#pragma once

#include <map>
#include <mutex>

#include "harness/isolate/sandbox.h"

namespace ckptcheck::isolate {

using Variables = std::map<std::string, std::string>;

struct Ending {
  bool finished = false;  // only such a run has surely left whole files
  fs::path metrics;       // the file of its logged steps, if any. Nothing older than that is training state
};

// Keeps downloads and compiled code from one run for the next. No real file is changed or removed.
// Thread-safe.
class Caches {
 public:
  // `store` is a folder for this object alone. `variables` are all of a run's, and `project` is its folder.
  Caches(fs::path store, const Variables& variables, const fs::path& project);

  // Gives a layer what earlier runs have cached, unless it has its own.
  void warm(const Layer& layer);
  // Takes from the layer of a run that is over.
  void collect(const Layer& layer, const Ending& ending);

 private:
  void collect(const Layer& layer, const fs::path& path, const std::set<std::string>& removed,
               const Ending& ending);
  void warm_folder(const Layer& layer, const fs::path& folder) const;
  void share_file(const fs::path& path, const fs::path& from, const fs::path& to) const;
  bool is_public(const fs::path& path) const;
  bool is_a_librarys(const fs::path& path) const;

  Layer store_;
  std::vector<fs::path> public_;   // of libraries that name an entry by its content: new entries become real
  std::vector<fs::path> shared_;   // of other libraries: only the runs of one suite share them
  std::vector<fs::path> general_;  // where a script may keep its training state too
  std::mutex mutex_;
};

// The variables that keep a cache where it is although the run's TMPDIR is not `usual_temp`.
Variables caches_outside_temp(const Variables& variables, const fs::path& usual_temp);

}  // namespace ckptcheck::isolate
