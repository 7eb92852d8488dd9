#include "harness/suite/kept_folder.h"

#include <algorithm>

#include "harness/formats/disk.h"
#include "harness/formats/json.h"
#include "harness/formats/open.h"
#include "harness/formats/replacement.h"
#include "harness/isolate/sandbox.h"
#include "harness/launch/checkpoint_pattern.h"
#include "harness/launch/log.h"
#include "harness/secrets/sources.h"
#include "harness/suite/runner.h"

namespace ckptcheck {
namespace {

constexpr std::string_view kWrittenElsewhere = "written-elsewhere.txt";

using Paths = std::vector<fs::path>;

fs::file_type type_of(const fs::path& path) {
  std::error_code gone;
  return fs::symlink_status(path, gone).type();
}

// Neither the folder nor the entries may be links.
Paths entries_of(const fs::path& folder, fs::file_type type) {
  Paths entries = type_of(folder) == fs::file_type::directory ? entries_now(folder) : Paths{};
  std::erase_if(entries, [&](const fs::path& entry) { return type_of(entry) != type; });
  return entries;
}

// A line of JSON stays one, even if a secret is a number that the line also has.
std::string masked_json_lines(std::string_view text) {
  std::string shown;
  for (const std::string_view line : split_after(text, "\n")) {
    try {
      const Value event = parse_json(line, {});
      const Value masked = known_secrets().masked(event);
      shown += masked == event ? std::string(line) : to_json(masked) + "\n";
    } catch (const Error&) {
      shown += known_secrets().masked_text(line);
    }
  }
  return shown;
}

// Visits the text in blocks that end with a line where they can, until `visit` says false.
bool for_each_block(const fs::path& path, const std::function<bool(std::string_view)>& visit) {
  constexpr std::uint64_t kBlock = std::uint64_t{8} << 20U;
  const File file = File::open(path);
  const std::uint64_t size = file.size();
  std::string block;
  for (std::uint64_t at = 0; at < size; at += block.size()) {
    block.resize(std::min(kBlock, size - at));
    file.read(at, std::as_writable_bytes(std::span(block)));
    const std::size_t line_end = block.rfind('\n');
    const std::size_t end = line_end != std::string::npos ? line_end : block.find_last_of(" \r");
    if (at + block.size() < size && end != std::string::npos) block.resize(end + 1);
    if (!visit(block)) return false;
  }
  return true;
}

void mask_file(const fs::path& path) {
  const auto is_clean = [](std::string_view text) { return known_secrets().masked_text(text) == text; };
  if (for_each_block(path, is_clean)) return;
  const bool is_json_lines = path.filename().string().find(".jsonl") != std::string::npos ||
                             contains({".files", ".census"}, path.extension().string());
  Replacement masked(path);
  for_each_block(path, [&](std::string_view text) {
    masked.write(is_json_lines ? masked_json_lines(text) : known_secrets().masked_text(text));
    return true;
  });
  masked.commit();
}

void list_written(const isolate::Layer& layer, const fs::path& folder, Words& lines) {
  for (const fs::path& place : entries_now(layer.place_of(folder))) {
    const fs::path path = folder / place.filename();
    if (type_of(place) == fs::file_type::directory) {
      list_written(layer, path, lines);
    } else {
      lines.push_back(fmt::format("wrote {}\n", printable(path.string())));
    }
  }
}

class KeptFiles {
 public:
  explicit KeptFiles(const TrainerFile& trainer) : pattern_(trainer.checkpoint, trainer.metrics) {}

  void add_case(const fs::path& folder) {
    for (const char* name : {"out", kMovedFolder}) add_out(folder / name);  // of a run that did not end well
    discard_folder(folder / "layer");
    for (const fs::path& file : entries_of(folder, fs::file_type::regular)) files.push_back(file);
    for (const fs::path& run : entries_of(folder / "runs", fs::file_type::directory)) {
      try {
        list_layer({run / "layer"}, run);
      } catch (const std::runtime_error&) {
        discard_folder(run / kWrittenElsewhere);  // the disk is full
      }
      discard_folder(run / "layer");
      for (const fs::path& place : {run, run / "probe"}) {
        for (const fs::path& file : entries_of(place, fs::file_type::regular)) {
          if (file.filename() != "source" && file.extension() != ".safetensors") files.push_back(file);
        }
      }
      add_out(run / "out");
      add_out(run / "out-through-links");
    }
  }

  Paths files;

 private:
  // A log may show a checkpoint's credential, even if no expectation came to open that.
  void add_out(const fs::path& out) {
    if (type_of(out) != fs::file_type::directory) return;
    Paths checkpoints;
    try {
      for (const Saved& each : pattern_.find(out)) checkpoints.push_back(out / each.relative);
    } catch (const std::exception&) {
      return;  // its logs cannot be told from its checkpoints
    }
    for (const fs::path& checkpoint : checkpoints) {
      try {
        const Checkpoint opened = open_checkpoint(checkpoint);
        keys_with_credentials(opened.tree, opened.metadata);
      } catch (const std::exception&) {
        continue;  // many are damaged on purpose
      }
    }
    add_texts(out, checkpoints);
  }

  void add_texts(const fs::path& folder, const Paths& checkpoints) {
    const auto is_checkpoint = [&](const fs::path& path) {
      return std::find(checkpoints.begin(), checkpoints.end(), path) != checkpoints.end();
    };
    for (const fs::path& file : entries_of(folder, fs::file_type::regular)) {
      if (!is_checkpoint(file) && !is_binary(file)) files.push_back(file);
    }
    for (const fs::path& inner : entries_of(folder, fs::file_type::directory)) {
      if (!is_checkpoint(inner)) add_texts(inner, checkpoints);
    }
  }

  CheckpointPattern pattern_;
};

}  // namespace

void list_layer(const isolate::Layer& layer, const fs::path& run) {
  Words lines;
  list_written(layer, "/", lines);
  for (const std::string& path : layer.removed())
    lines.push_back(fmt::format("removed {}\n", printable(path)));
  std::sort(lines.begin(), lines.end());
  if (!lines.empty()) write_file(run / kWrittenElsewhere, join(lines, ""));
}

Words mask_kept_folders(const fs::path& working_folder, const TrainerFile& trainer) {
  KeptFiles kept(trainer);
  for (const fs::path& parent : {working_folder, working_folder / "controls"}) {
    for (const fs::path& folder : entries_of(parent, fs::file_type::directory)) {
      kept.add_case(folder);
      kept.add_case(folder / kLaterCuts);
    }
  }
  for (const fs::path& file : kept.files) {
    // It holds no string of the script's, and under a client's `credentials` only the path of a variable.
    if (file.extension() == ".census") continue;
    try {
      for_each_block(file, [](std::string_view text) { return learn_text(text), true; });
    } catch (const std::exception&) {
      continue;  // it cannot be masked either
    }
  }
  Words unmasked;
  for (const fs::path& file : kept.files) {
    try {
      mask_file(file);
    } catch (const std::exception&) {
      if (std::error_code refused; !fs::remove(file, refused) && refused) unmasked.push_back(file.string());
    }
  }
  return unmasked;
}

}  // namespace ckptcheck
