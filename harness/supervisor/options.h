#pragma once

#include <optional>

#include "harness/crash/fault_injection.h"
#include "harness/isolate/sandbox.h"

// The program that is put before a trainer's command to isolate it, to record it, or both. It is one program
// because a process can have only one tracer. It ends as its command does.
namespace ckptcheck::supervisor {

inline constexpr const char* kProgram = "ckptcheck-supervisor";

struct Options {
  std::optional<isolate::Sandbox> sandbox;
  std::optional<crash::RecorderOptions> recording;
  Words command;
  std::string search_path;  // in which the command's program is looked up, if not in its own PATH
};

// With the program, which is in the folder `bin`.
Words command_for(const fs::path& bin, const Options& options);
Options read_options(const Words& arguments);

// Why an isolated command never ran. The supervisor leaves this in the layer's folder.
struct Obstacle {
  int exec_error = 0;        // the errno, if the program could not be started
  std::string not_isolated;  // otherwise, what the machine refused
};

void leave_obstacle(const isolate::Layer& layer, const Obstacle& obstacle);
std::optional<Obstacle> take_obstacle(const isolate::Layer& layer);

}  // namespace ckptcheck::supervisor
