#include "harness/supervisor/tracer.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "harness/crash/record/recorder.h"
#include "harness/isolate/landlock.h"
#include "harness/isolate/redirect/redirector.h"
#include "harness/tree/error.h"

namespace ckptcheck::supervisor {
namespace {

constexpr const char* kTracerVariable = "CKPTCHECK_TRACER";
constexpr long kOptions = PTRACE_O_TRACESECCOMP | PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK |
                          PTRACE_O_TRACEVFORK | PTRACE_O_TRACEEXEC | PTRACE_O_TRACESYSGOOD |
                          PTRACE_O_EXITKILL;

void admit(int /*signal*/, siginfo_t* sender, void* /*context*/) {
  const int before = errno;
  ptrace(PTRACE_SEIZE, sender->si_pid, nullptr, kOptions);
  errno = before;
}

// A fork has its copy of the byte at the same address.
bool can_read_memory(pid_t fork) {
  static char byte = 0;
  const iovec place{&byte, 1};
  return process_vm_readv(fork, &place, 1, &place, 1, 0) == 1;
}

// A call is redirected first, so the recorder sees the file that it really changes.
class Tracer {
 public:
  explicit Tracer(const Options& options) : options_(options) {
    threads_.resume = [this](pid_t thread, bool stop_at_exit) { resume(thread, stop_at_exit); };
    std::string invitation = std::to_string(getpid());
    const auto add = [&](syscalls::Filter filter, const fs::path& folder) {
      filter.save(folder / "filter");
      invitation += ":" + (folder / "filter").string();
      filters_.push_back(std::move(filter));
    };
    if (options.sandbox && options.sandbox->means == isolate::Means::kTracing) {
      redirector_.emplace(*options.sandbox, isolate::has_landlock());
      add(isolate::make_filter(), options.sandbox->layer.folder);
    }
    if (options.recording) {
      recorder_.emplace(*options.recording, threads_);
      add(crash::make_filter(), options.recording->recording);
    }
    setenv(kTracerVariable, invitation.c_str(), 1);
  }

  int run(const std::function<void()>& become_command) {
    std::array<int, 2> gate{};
    threads_.leader = pipe2(gate.data(), O_CLOEXEC) == 0 ? fork() : -1;
    if (threads_.leader < 0) fail_system_call(options_.command.front(), "cannot start it");
    if (threads_.leader == 0) {
      close(gate[1]);
      prepare_child(gate[0]);
      become_command();
    }
    struct sigaction action{};
    action.sa_sigaction = admit;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGRTMIN, &action, nullptr);
    // The harness stops and ends the trainer's group, and the tracing must go on until it has.
    for (const int signal : {SIGINT, SIGHUP, SIGTSTP}) std::signal(signal, SIG_IGN);
    setpgid(0, getpgid(getppid()));
    if (!can_read_memory(threads_.leader) || ptrace(PTRACE_SEIZE, threads_.leader, nullptr, kOptions) != 0) {
      not_permitted("ptrace", errno);
    } else if (write(gate[1], "", 1) != 1) {
      fail_system_call(options_.command.front(), "cannot start it");
    }
    close(gate[1]);
    return follow();
  }

 private:
  void not_permitted(const char* means, int error) {
    const std::string why =
        fmt::format("tracing is not permitted here ({}: {})", means, std::generic_category().message(error));
    if (redirector_) throw Error("{}", why);
    recorder_->unseen(why);
  }

  void prepare_child(int gate) {
    if (char traced = 0; read(gate, &traced, 1) != 1) {
      if (redirector_) _exit(1);
      unsetenv(kTracerVariable);
      return;
    }
    if (redirector_ && isolate::has_landlock()) isolate::restrict_writes(*options_.sandbox);
    for (const syscalls::Filter& filter : filters_) {
      if (const int error = filter.load(); error != 0) not_permitted("seccomp", error);
    }
    // LeakSanitizer traces its own process, and aborts if it cannot.
    const char* options = std::getenv("LSAN_OPTIONS");
    setenv("LSAN_OPTIONS", fmt::format("{}:detect_leaks=0", options != nullptr ? options : "").c_str(), 1);
  }

  int follow() {
    while (true) {
      if (recorder_) recorder_->serve_waiting();
      int status = 0;
      const pid_t thread = waitpid(-1, &status, __WALL);
      if (thread < 0 && errno == EINTR) continue;
      if (thread < 0) fail_system_call("ptrace", "lost the trainer");
      if (WIFSTOPPED(status)) {
        threads_.alive.insert(thread);
        stopped(thread, WSTOPSIG(status), status >> 16);
      } else if (thread == threads_.leader) {
        return status;
      } else {
        threads_.alive.erase(thread);
        drop(thread);
      }
    }
  }

  void resume(pid_t thread, bool stop_at_exit, long signal = 0) const {
    stop_at_exit = stop_at_exit || (redirector_ && redirector_->awaits(thread));
    ptrace(stop_at_exit ? PTRACE_SYSCALL : PTRACE_CONT, thread, nullptr, signal);
  }

  void drop(pid_t thread) {
    if (redirector_) redirector_->drop(thread);
    if (recorder_) recorder_->drop(thread);
  }

  void stopped(pid_t thread, int signal, int event) {
    try {
      if (event == PTRACE_EVENT_SECCOMP) return entered(thread);
      if (signal == (SIGTRAP | 0x80)) return left(thread);
    } catch (const std::runtime_error&) {
      // It has been killed, or its registers are out of reach. Its call must not go on unseen.
      kill(thread, SIGKILL);
      return;
    }
    if (event == PTRACE_EVENT_STOP && signal != SIGTRAP) {
      ptrace(PTRACE_LISTEN, thread, nullptr, nullptr);
      return;
    }
    if (event == PTRACE_EVENT_EXEC) {
      // Another thread may have taken its place.
      unsigned long former = thread;
      ptrace(PTRACE_GETEVENTMSG, thread, nullptr, &former);
      drop(static_cast<pid_t>(former));
      drop(thread);
    }
    resume(thread, false, event == 0 ? signal : 0);
  }

  void entered(pid_t thread) {
    using Next = isolate::Redirector::Next;
    if (!redirector_) return recorder_->entered(thread);
    const syscalls::StoppedCall stop(thread);
    const Next next = redirector_->entered(stop);
    if (next == Next::kDetach) {
      threads_.alive.erase(thread);
      ptrace(PTRACE_DETACH, thread, nullptr, nullptr);
    } else if (next == Next::kGoOn && recorder_ && stop.filter_mark() == crash::kFilterMark) {
      recorder_->entered(thread);
    } else {
      resume(thread, false);
    }
  }

  void left(pid_t thread) {
    if (recorder_) recorder_->left(thread);
    if (redirector_) redirector_->left(thread);
    resume(thread, false);
  }

  const Options& options_;
  crash::Threads threads_;
  std::vector<syscalls::Filter> filters_;
  std::optional<isolate::Redirector> redirector_;
  std::optional<crash::Recorder> recorder_;
};

}  // namespace

int trace(const Options& options, const std::function<void()>& become_command) {
  return Tracer(options).run(become_command);
}

}  // namespace ckptcheck::supervisor
