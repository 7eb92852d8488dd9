#pragma once

#include "harness/audit/names.h"
#include "harness/formats/file.h"
#include "harness/tree/text.h"

// Finding what may be checkpoints in a run's folder, from names alone. Only pointer files are opened.
namespace ckptcheck::audit {

// A file, a folder, or some files that lie among others, such as model_5.pt and optim_5.pt.
struct Save {
  fs::path path;  // what a resume is given: of several files, the model's or their folder
  Name name;
  fs::path folder;                 // that holds `members`
  Words members;                   // empty unless it is several files
  fs::path run;                    // the folder of the run that it belongs to
  std::string series;              // the same for the saves that differ only in their numbers
  std::optional<fs::path> target;  // what it names, if it is a link or a pointer
  bool is_pointer = false;         // a text file such as `latest`
};

struct Found {
  std::vector<Save> saves;
  std::vector<fs::path> logs;
  std::vector<fs::path> unlisted;  // the folders that could not be looked into
};

// The folder may be changing meanwhile.
Found find_saves(const fs::path& root);

}  // namespace ckptcheck::audit
