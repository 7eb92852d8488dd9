#include "harness/isolate/caches.h"

#include <fcntl.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "harness/formats/disk.h"

namespace ckptcheck::isolate {
namespace {

// False if the file system does not record when a file was made.
bool was_written_before(const fs::path& file, const fs::path& later) {
  struct statx first{}, second{};
  return statx(AT_FDCWD, file.c_str(), AT_SYMLINK_NOFOLLOW, STATX_CTIME, &first) == 0 &&
         statx(AT_FDCWD, later.c_str(), 0, STATX_BTIME, &second) == 0 &&
         (second.stx_mask & STATX_BTIME) != 0 &&
         std::tie(first.stx_ctime.tv_sec, first.stx_ctime.tv_nsec) <
             std::tie(second.stx_btime.tv_sec, second.stx_btime.tv_nsec);
}

bool is_folder(const fs::path& path) {
  std::error_code refused;
  return fs::is_directory(fs::symlink_status(path, refused));
}

bool is_present(const fs::path& path) {
  std::error_code refused;
  return fs::exists(fs::symlink_status(path, refused));
}

bool is_unchanged(const fs::path& copy, const fs::path& original) {
  std::error_code differs;
  if (fs::is_symlink(copy)) return fs::read_symlink(copy) == fs::read_symlink(original, differs);
  return fs::last_write_time(copy) == fs::last_write_time(original, differs) &&
         size_now(copy) == size_now(original);
}

// It appears whole or not at all, and replaces nothing. False if it stays where it is.
bool publish(const fs::path& from, const fs::path& to) {
  const auto move = [&](const fs::path& source) {
    return renameat2(AT_FDCWD, source.c_str(), AT_FDCWD, to.c_str(), RENAME_NOREPLACE) == 0;
  };
  fs::path staging;
  bool moved = false;
  try {
    fs::create_directories(to.parent_path());
    if (move(from)) return true;
    staging = make_unique_folder(to.parent_path() / ".ckptcheck-");
    copy_tree(from, staging / "entry");
    // NFS lacks the flag. There a link replaces nothing either, and a rename only an empty folder.
    const fs::path copy = staging / "entry";
    moved = move(copy) ||
            (is_folder(copy) ? rename(copy.c_str(), to.c_str()) : link(copy.c_str(), to.c_str())) == 0;
  } catch (const std::runtime_error&) {
    moved = false;
  }
  if (!staging.empty()) discard_folder(staging);
  return moved && discard_folder(from);
}

bool has_part(const fs::path& path, const char* name) {
  return std::find(path.begin(), path.end(), name) != path.end();
}

}  // namespace

Caches::Caches(fs::path store, const Variables& variables, const fs::path& project)
    : store_{std::move(store)} {
  const auto chosen = [&](const char* name, const fs::path& usual = {}) {
    const auto found = variables.find(name);
    return found != variables.end() && !found->second.empty() ? project / found->second : usual;
  };
  const fs::path home = chosen("HOME", "/nonexistent");
  const fs::path cache = chosen("XDG_CACHE_HOME", home / ".cache");
  const fs::path hugging_face = chosen("HF_HOME", cache / "huggingface");
  const fs::path keras = chosen("KERAS_HOME", home / ".keras");
  const auto add = [&](std::vector<fs::path>& list, const std::vector<fs::path>& folders) {
    for (const fs::path& folder : folders) {
      std::error_code refused;
      const fs::path real = fs::weakly_canonical(folder, refused);
      if (!folder.empty() && !refused && !is_inside(project, real) && !is_inside(home, real))
        list.push_back(real.has_filename() ? real : real.parent_path());
    }
  };
  add(public_,
      {chosen("HF_HUB_CACHE", hugging_face / "hub"), chosen("HF_DATASETS_CACHE", hugging_face / "datasets"),
       chosen("TORCH_HOME", cache / "torch") / "hub", cache / "torch/kernels",
       chosen("TORCH_EXTENSIONS_DIR", cache / "torch_extensions"), chosen("TORCHINDUCTOR_CACHE_DIR"),
       chosen("TRITON_CACHE_DIR", chosen("TRITON_HOME", home) / ".triton/cache"),
       chosen("CUDA_CACHE_PATH", home / ".nv/ComputeCache"), chosen("JAX_COMPILATION_CACHE_DIR"),
       chosen("TIKTOKEN_CACHE_DIR"), chosen("DATA_GYM_CACHE_DIR"), keras / "datasets", keras / "models"});
  add(general_, {cache, home / ".cache"});
  for (const char* library : {"torch", "pip", "uv", "ccache", "clip", "whisper", "kagglehub", "modelscope",
                              "matplotlib", "fontconfig", "flashinfer", "vllm"})
    add(shared_, {cache / library, home / ".cache" / library});
  add(shared_,
      {hugging_face, chosen("TORCH_HOME"), home / ".triton", home / ".cupy",
       chosen("CCACHE_DIR", home / ".ccache"), chosen("NUMBA_CACHE_DIR"), chosen("PYTHONPYCACHEPREFIX"),
       chosen("TRANSFORMERS_CACHE"), chosen("NLTK_DATA", home / "nltk_data"),
       chosen("TFDS_DATA_DIR", home / "tensorflow_datasets"),
       chosen("SCIKIT_LEARN_DATA", home / "scikit_learn_data")});
}

bool Caches::is_public(const fs::path& path) const {
  return is_inside_any(path, public_) ||
         (has_part(path, "__pycache__") && has_part(path, "site-packages") && is_folder(path.parent_path()));
}

bool Caches::is_a_librarys(const fs::path& path) const {
  return is_inside_any(path, public_) || is_inside_any(path, shared_) || has_part(path, "__pycache__");
}

// A library replaces a large file and never rewrites it, so a hard link will do. Others are copied, so that
// no run can change another's.
void Caches::share_file(const fs::path& path, const fs::path& from, const fs::path& to) const {
  constexpr std::uintmax_t kLargestCopy = std::uintmax_t{16} << 20U;
  std::error_code refused;
  if (is_a_librarys(path) && !fs::is_symlink(from) && size_now(from) > kLargestCopy)
    fs::create_hard_link(from, to, refused);
  if (!is_present(to)) copy_tree(from, to);
}

void Caches::warm_folder(const Layer& layer, const fs::path& folder) const {
  for (const fs::path& entry : entries_now(store_.place_of(folder))) {
    const fs::path path = folder / entry.filename();
    const fs::path own = layer.place_of(path);
    if (!is_present(own)) is_folder(entry) ? void(fs::create_directory(own)) : share_file(path, entry, own);
    if (is_folder(entry) && is_folder(own)) warm_folder(layer, path);
  }
}

void Caches::warm(const Layer& layer) {
  const std::scoped_lock lock(mutex_);
  warm_folder(layer, "/");
}

void Caches::collect(const Layer& layer, const Ending& ending) {
  const std::set<std::string> removed = layer.removed();
  const std::scoped_lock lock(mutex_);
  collect(layer, "/", removed, ending);
}

// What the run itself wrote also stays in its layer, so that its resume does not depend on other runs.
void Caches::collect(const Layer& layer, const fs::path& path, const std::set<std::string>& removed,
                     const Ending& ending) {
  const fs::path own = layer.place_of(path);
  const fs::path kept = store_.place_of(path);
  if (removed.contains(path)) return;
  if (ending.finished && is_public(path) && !is_present(path) && publish(own, path)) return;
  if (is_folder(own)) {
    for (const fs::path& entry : entries_now(own)) collect(layer, path / entry.filename(), removed, ending);
  } else if (is_present(kept) && is_unchanged(own, kept)) {
    fs::remove(own);
  } else if (ending.finished && (fs::is_symlink(own) || fs::is_regular_file(own)) &&
             (is_a_librarys(path) ||
              (is_inside_any(path, general_) && was_written_before(own, ending.metrics)))) {
    std::error_code in_the_way;
    fs::create_directories(kept.parent_path(), in_the_way);
    if (!in_the_way && discard_folder(kept)) share_file(path, own, kept);
  }
}

Variables caches_outside_temp(const Variables& variables, const fs::path& usual_temp) {
  const passwd* account = getpwuid(getuid());
  std::string user = account != nullptr ? account->pw_name : "uid_" + std::to_string(getuid());
  for (const char* name : {"USERNAME", "LNAME", "USER", "LOGNAME"}) {
    if (variables.contains(name)) user = variables.at(name);
  }
  Variables moved{{"TORCHINDUCTOR_CACHE_DIR", usual_temp / ("torchinductor_" + user)},
                  {"DATA_GYM_CACHE_DIR", usual_temp / "data-gym-cache"}};
  std::erase_if(moved, [&](const auto& each) { return variables.contains(each.first); });
  return moved;
}

}  // namespace ckptcheck::isolate
