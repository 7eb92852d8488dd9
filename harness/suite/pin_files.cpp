#include "harness/suite/pin_files.h"

#include <algorithm>
#include <cstring>

#include "harness/formats/dcp.h"
#include "harness/formats/disk.h"
#include "harness/formats/open.h"
#include "harness/formats/rewrite.h"
#include "harness/judge/file_pairs.h"
#include "harness/launch/log.h"
#include "harness/pin/paths.h"
#include "harness/record/trace_text.h"
#include "harness/run/file_watch.h"
#include "harness/secrets/sources.h"

namespace ckptcheck {
namespace {

using Kind = PinnedEntry::Kind;
using Paths = std::set<std::string>;

Folders folders_of(const RunResult& run, const TrainerFile& trainer) {
  return {run.live, fs::weakly_canonical(trainer.folder())};
}

bool is_numbered_lower(const std::string& a, const std::string& b) {
  return strverscmp(a.c_str(), b.c_str()) < 0;
}

// Of files that are numbered as the saves are, only the last. Those of each rank differ in other places too.
Paths state_files_of(const RunResult& run, const RunResult& saver) {
  const Trial trial{.runs = {&saver, &run}, .control = {&run}};
  std::map<std::string, Words> families;
  for (const auto& [path, file] : run.files) {
    if (file.is_checkpoint) continue;
    const Contents contents = file.open({});
    if (holds_state({path, path}, contents, contents, trial, {})) families[family_of(path)].push_back(path);
  }
  Paths latest;
  for (const auto& [family, paths] : families) {
    latest.insert(std::ranges::max(paths, is_numbered_lower));
  }
  return latest;
}

// A script that picks its own checkpoint must have a wrong one to pick. Empty if there is none.
std::string save_before_the_last(const RunResult& run) {
  Words paths{""};
  for (const auto& [path, file] : run.files) {
    if (file.is_checkpoint && path != run.last_save) paths.push_back(path);
  }
  return std::ranges::max(paths, is_numbered_lower);
}

Paths members_of(const RunResult& run, const std::function<bool(const RunFile&)>& is_wanted) {
  Paths paths;
  for (const auto& [path, file] : run.files) {
    for (const std::string& member : is_wanted(file) ? file.members : RunFile::Members{}) {
      if (!file.logs.contains(member))
        paths.insert(member.empty() ? path : (fs::path(path) / member).lexically_normal().string());
    }
  }
  return paths;
}

// The hashes of each step's gradients and weights would be most of a pin, and no upgrade compares them.
Trace thinned(Trace trace, bool is_the_savers) {
  const auto thin = [](State& state) {
    for (const Component each :
         {Component::kWeights, Component::kBuffers, Component::kOptimizer, Component::kEma})
      state.erase(each);
  };
  for (Step& step : trace.steps) {
    step.gradients.reset();
    if (&step != &trace.steps.back()) thin(step.after.state);
    if (is_the_savers && &step != &trace.steps.back()) step = {.drew = step.drew};
  }
  std::erase_if(trace.looks, [&](const Look& look) { return look.updates > trace.steps.size(); });
  for (Look& look : trace.looks) {
    if (look.updates != trace.looks.back().updates) thin(look.state);
  }
  return trace;
}

std::string in_utf32(const std::string& text) {
  std::string bytes;
  for (const char32_t point : code_points(text)) bytes += little_endian(point, 4);
  return bytes;
}

// By gzip, bzip2, xz, Zstandard or LZ4.
bool is_compressed(std::string_view bytes) {
  return std::ranges::any_of(
      Words{"\x1f\x8b\x08", "BZh91AY", "\3757zXZ", "\x28\xb5\x2f\xfd", "\x04\x22\x4d\x18"},
      [&](const std::string& magic) { return bytes.starts_with(magic); });
}

// A script may keep its settings as a tensor of bytes.
std::string text_in(const Leaf& leaf) {
  if (const auto* value = std::get_if<Value>(&leaf))
    return value->as<std::string>() != nullptr ? *value->as<std::string>() : "";
  const auto& tensor = std::get<Tensor>(leaf);
  if (tensor.dtype != DType::kU8 || tensor.opaque || !tensor.has_values) return "";
  std::string text;
  for (const std::byte each : tensor.bytes()) text += static_cast<char>(each);
  return is_utf8(text) ? text : "";
}

constexpr std::string_view kOrbaxMetadata = "_METADATA";

// Empty for a file that is no checkpoint by itself. The index of a folder's format stands for that folder,
// whose other files only it can open.
std::optional<Checkpoint> parsed(const fs::path& file) {
  const bool is_an_index = file.filename() == kDcpMetadata || file.filename() == kOrbaxMetadata;
  try {
    return is_an_index ? open_checkpoint(file.parent_path()) : open_file(file, file.filename());
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

// Such a file is searched through the values of its checkpoint.
bool holds_chunks_of_orbax(const RunResult& run, fs::path path) {
  while (path.has_parent_path()) {
    path = path.parent_path();
    if (fs::exists(run.written(path) / kOrbaxMetadata))
      return parsed(run.written(path) / kOrbaxMetadata).has_value();
  }
  return false;
}

class Writer {
 public:
  Writer(const TrainerFile& trainer, Pin& pin) : trainer_(trainer), pin_(pin) {}

  void learn_secrets(const RunResult& run, const Paths& paths) {
    for (const std::string& path : paths) {
      bytes_ += fs::is_symlink(run.written(path)) ? 0 : size_now(run.written(path));
      if (bytes_ > kLargestPin) {
        throw Error(
            "the files to pin take more than {}, which is our limit; pin a smaller model with the same code",
            show_bytes(kLargestPin));
      }
      const std::optional<Checkpoint> file = parsed(run.written(path));
      for (const std::string& key : file ? keys_with_credentials(file->tree, file->metadata) : Words{})
        masked_.insert(key.empty() ? path : join_key(path, key));
    }
  }

  void store(const RunResult& run, const Paths& paths, PinnedRun& into) {
    into.losses = run.resumes ? run.metrics : std::vector<LoggedLoss>{};
    into.rewrote_log = run.rewrote_log;
    into.counted_steps = run.counted_steps;
    into.last_save = run.last_save;
    into.named_step = run.saved ? run.saved->step : std::nullopt;
    for (const std::string& path : oldest_first(run, paths)) {
      const fs::path real = run.written(path);
      if (fs::is_symlink(real)) {
        into.entries.push_back({Kind::kLink, path, as_pinned(fs::read_symlink(real), run, trainer_)});
      } else if (fs::is_directory(real)) {
        into.entries.push_back({Kind::kFolder, path});
      } else if (fs::is_regular_file(real)) {
        PinnedEntry& entry = into.entries.emplace_back(PinnedEntry{Kind::kFile, path});
        const std::string original = read_file(real);
        if (is_compressed(original) && !holds_chunks_of_orbax(run, path)) {
          throw Error(
              "{}: is compressed, so it cannot be searched for paths and secrets; have the script save it "
              "uncompressed",
              into.file(entry).string());
        }
        entry.content = write(into.file(entry), original, run);
      }
    }
    for (const PinnedEntry& entry : into.entries) {
      if (entry.kind == Kind::kFile) require_clean_values(pin_.folder / into.file(entry), entry.path);
    }
    for (const Trace* trace : run.ranks())
      into.traces.push_back(
          write(into.trace(into.traces.size()), text_of(thinned(*trace, !run.resumes)), run));
  }

  Words masked() const { return {masked_.begin(), masked_.end()}; }

 private:
  static Words oldest_first(const RunResult& run, const Paths& paths) {
    Words ordered(paths.begin(), paths.end());
    std::ranges::stable_sort(ordered, {}, [&](const std::string& path) {
      std::error_code dangling;
      return fs::last_write_time(run.written(path), dangling);
    });
    return ordered;
  }

  [[noreturn]] static void refuse(const std::string& path, const std::string& what) {
    throw Error(
        "{}: holds {} in a form that cannot be rewritten, and a pin may hold none; have the script leave it "
        "out",
        path, what);
  }

  std::string write(const fs::path& file, const std::string& original, const RunResult& run) const {
    const std::string bytes = with_strings_edited(
        file.native(), original, [&](const std::string& text) { return as_pinned(text, run, trainer_); });
    const Folders folders = folders_of(run, trainer_);
    for (const fs::path& folder : {folders.out, folders.project}) {
      if (with_folder_replaced(bytes, folder, "") != bytes ||
          bytes.find(in_utf32(folder / "")) != std::string::npos)
        refuse(file, "the absolute path " + folder.string());
    }
    if (!is_utf8(bytes) && known_secrets().occurs_in(bytes)) refuse(file, "a secret");
    fs::create_directories((pin_.folder / file).parent_path());
    write_file(pin_.folder / file, bytes);
    return hash_of_text(bytes);
  }

  static void require_clean_values(const fs::path& file, const std::string& path) {
    const std::optional<Checkpoint> contents = parsed(file);
    for (const auto& [key, leaf] : contents ? contents->tree : Tree{}) {
      const std::string text = text_in(leaf);
      if (!absolute_paths_in(text).empty()) refuse(join_key(path, key), "an absolute path");
      if (known_secrets().occurs_in(text)) refuse(join_key(path, key), "a secret");
    }
  }

  const TrainerFile& trainer_;
  Pin& pin_;
  std::uint64_t bytes_ = 0;
  Paths masked_;
};

}  // namespace

std::string as_pinned(const std::string& text, const RunResult& run, const TrainerFile& trainer) {
  const Value masked =
      known_secrets().masked(Value::Table{{"value", with_placeholders(text, folders_of(run, trainer))}});
  return *masked.find("value")->as<std::string>();
}

Words store_runs(const RunResult& saver, const RunResult& continued, const TrainerFile& trainer,
                 PinnedFiles which, Pin& pin) {
  const Paths state_at_cut = state_files_of(saver, saver);
  const std::string rival = trainer.names_checkpoint() ? "" : save_before_the_last(saver);
  Paths saved = members_of(saver, [&](const RunFile& file) {
    const auto later = continued.files.find(file.path);
    return which == PinnedFiles::kAll ? file.is_checkpoint || file.open({}).holds_tensors
                                      : later != continued.files.end() && later->second.was_read;
  });
  saved.merge(members_of(saver, [&](const RunFile& file) {
    return file.path == saver.last_save || file.path == rival || state_at_cut.contains(file.path);
  }));
  saved.insert(continued.opened.begin(), continued.opened.end());
  for (const fs::path& entry : entries_under(saver.written())) {
    const bool is_text = fs::is_symlink(saver.written(entry)) || !is_binary(saver.written(entry));
    // A script may write the header of its log only in a fresh run.
    if (is_text && (which == PinnedFiles::kAll || entry == trainer.metrics.value_or(""))) saved.insert(entry);
    if (which == PinnedFiles::kAll && entry.has_parent_path()) saved.insert(entry.parent_path());
  }

  const Paths& state = pin.baseline.state_files = state_files_of(continued, saver);
  Paths later = members_of(continued, [&](const RunFile& file) {
    return file.path == continued.last_save || state.contains(file.path);
  });
  std::erase_if(later, [&](const std::string& path) {
    return saved.contains(path) && continued.inherited.contains(path);
  });

  Writer writer(trainer, pin);
  writer.learn_secrets(saver, saved);
  writer.learn_secrets(continued, later);
  writer.store(saver, saved, pin.saved);
  writer.store(continued, later, pin.continued);
  return writer.masked();
}

}  // namespace ckptcheck
