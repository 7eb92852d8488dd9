#include "harness/run/disk_space.h"

#include <sys/resource.h>

#include <csignal>
#include <fstream>

#include "harness/formats/disk.h"
#include "harness/formats/json.h"
#include "harness/run/run_checks.h"

namespace ckptcheck {
namespace {

[[noreturn]] void no_disk_space(const RunResult& run, std::string_view cause) {
  throw Unproven(
      {.status = Status::kError,
       .code = "no_room",
       .message = fmt::format("Run \"{}\" had no disk space to write: {}.", run.name, cause),
       .why = "What a trainer does without disk space says nothing about its checkpoints.",
       .remedy = "Free some space or raise the limit, pass --work a folder on another disk, or lower --jobs.",
       .facts = facts_of(run)});
}

bool has_file_size_limit() {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

Words unexpected_complaints(const RunSpec& spec) {
  Words complaints{"No space left on device", "Disk quota exceeded"};
  if (has_file_size_limit()) complaints.emplace_back("File too large");
  for (const std::string& text : spec.expected_texts) {
    std::erase_if(complaints, [&](const std::string& complaint) {
      return complaint.starts_with(text) || text.find(complaint) != std::string::npos;
    });
  }
  return complaints;
}

// Without what differs from run to run: times, process numbers and the working folder.
std::string gist_of(std::string line, const std::string& folder) {
  line = replaced(std::move(line), folder, "");
  std::erase_if(line, [](char each) { return each >= '0' && each <= '9'; });
  return line;
}

}  // namespace

void require_disk_space(const RunResult& run) {
  const fs::path folder = run.request.case_folder;
  if (is_disk_full(folder)) no_disk_space(run, fmt::format("the disk of {} is full", folder.string()));
}

void judge_disk_space_complaints(const RunResult& run, TrainerTraits& traits) {
  const int signal = run.exit.kind == Exit::Kind::kSignalled ? run.exit.code : run.exit.code - 128;
  if (signal == SIGXFSZ && has_file_size_limit())
    no_disk_space(run, "a file reached the limit that `ulimit -f` sets");

  // A script may remove its half-written save as it fails, and not every library names the cause.
  const bool has_crashed = run.exit.kind == Exit::Kind::kExited && !run.exit.succeeded();
  if (has_crashed && !run.spec().expected_to_fail && traits.example &&
      is_disk_full(run.request.case_folder, traits.example->bytes())) {
    no_disk_space(run, fmt::format("it failed, and a checkpoint of {} does not fit into what is left",
                                   show_bytes(traits.example->bytes())));
  }

  const bool is_sound = run.exit.succeeded() && run.saved && !run.spec().expected_to_fail;
  const Words complaints = unexpected_complaints(run.spec());
  std::ifstream log(run.log());
  for (std::string line; std::getline(log, line);) {
    const std::string gist = gist_of(std::move(line), run.live.string());
    for (const std::string& complaint : complaints) {
      if (gist.find(complaint) == std::string::npos) continue;
      if (is_sound) traits.idle_complaints.insert(gist);
      if (!traits.idle_complaints.contains(gist))
        no_disk_space(run, fmt::format("its log says \"{}\"", complaint));
    }
  }
}

void require_no_flood(const RunResult& run, const fs::path& metrics) {
  constexpr std::uint64_t kKept = 1U << 20U;
  std::vector<fs::path> files = entries_now(run.probe_folder());
  for (const fs::path& file : entries_now(run.folder)) {
    if (file.native().starts_with(run.trace_file().native())) files.push_back(file);
  }
  files.push_back(metrics);
  for (const fs::path& file : files) {
    if (size_now(file) <= kLargestJsonLines) continue;
    if (is_inside(fs::canonical(file), run.request.case_folder)) fs::resize_file(file, kKept);
    throw Error("Run \"{}\" wrote more than {} into {}, which is the limit for a trace or a metrics file.",
                run.name, show_bytes(kLargestJsonLines), file.filename().string());
  }
}

}  // namespace ckptcheck
