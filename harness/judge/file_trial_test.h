#pragma once

#include <gmock/gmock.h>

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "harness/judge/records_test.h"

namespace ckptcheck {

// The literal records under any question, with ways to change their files and to make their arithmetic noisy.
class FileTrial : public testing::Test, public Records {
 protected:
  using Kind = Ground::Kind;

  // The status, and the disposition of one key if it has one.
  std::string verdict(const std::string& key = "") {
    trial = {question, chain, {&whole}};
    asked.clear();
    auto answer = judge(trial, policy);
    while (const auto* request = std::get_if<Request>(&answer)) {
      if (trial.granted.contains(*request)) return "asks for a run again";
      asked.push_back(*request);
      trial.granted[*request] = answer_to(*request);
      answer = judge(trial, policy);
    }
    judgement = std::get<Judgement>(std::move(answer));
    std::string status(name_of(judgement.status()));
    const auto ruling = judgement.rulings.all().find(key);
    if (ruling == judgement.rulings.all().end()) return status;
    return fmt::format("{} {}", status, name_of(ruling->second.disposition));
  }

  std::vector<Kind> kinds() {
    verdict();
    std::vector<Kind> found;
    found.reserve(judgement.grounds.size());
    for (const Ground& ground : judgement.grounds) found.push_back(ground.kind);
    return found;
  }

  // One resume from a crashed folder, against resumes from an intact one.
  void ask_about_recovery() {
    question = Question::kRecovers;
    chain = {&second};
    for (Record* run : controls()) *run = logged_run("intact", 7, 12, fs::path(run->live));
    later.began = second.ended + 1;
  }

  // A file that is written with each save, and has the one key PATH/w.
  static RunFile& put(Record& run, const std::string& path, const Leaf& leaf) {
    RunFile& file = run.files[path] = file_of(path, {{path + "/w", leaf}});
    file.origin = Origin::kWithSave;
    return file;
  }

  template <typename Change>
  static void edit(Record& run, const std::string& path, const Change& change) {
    RunFile& file = run.files.at(path);
    Contents contents = file.open({});
    change(contents);
    file.open = [contents](const RunFile::Members&) { return contents; };
  }

  static void drop(Record& run, const std::string& key) {
    edit(run, "last", [&](Contents& contents) { contents.tree.erase(key); });
  }

  void saved_tensor(const std::string& key, const Tensor& at_cut, const Tensor& resumed,
                    const Tensor& unbroken, const Label& label = {}) {
    for (Record* run : all())
      set(*run, key, run == &first ? at_cut : run == &second ? resumed : unbroken, label);
  }

  static Tensor bytes(const std::string& text) {
    Tensor tensor = Tensor::from_bytes(DType::kU8, {std::ssize(text)}, std::as_bytes(std::span(text)));
    tensor.opaque = true;
    return tensor;
  }

  // Only the losses then show how a run trained.
  void save_no_weights() {
    for (Record* run : all()) set(*run, "w", Value(run->stop));
  }

  void log_nothing() {
    for (Record* run : all()) run->metrics.clear();
  }

  static void shift_losses(Record& run, double by) {
    for (LoggedLoss& each : run.metrics) each.loss = (1 + by) / double(each.step);
    if (!run.trace) return;
    std::int64_t step = run.start;
    for (Step& each : run.trace->steps) {
      const double loss = (1 + by) / double(++step);
      each.loss = loss;
      each.gradients = Tree{{"w", Value(loss)}};
    }
  }

  // By a share of the 5 that they move after the cut.
  static void shift_weights(Record& run, double by) {
    set(run, "w", floats({1, static_cast<float>(double(run.stop) + (5 * by))}), {Component::kWeights});
  }

  // An exact resume of a trainer that does not repeat itself, under `rtol = "auto"`.
  void add_noise(double level = 1e-5) {
    policy.measures_noise = true;
    for (const auto& [run, by] : shares_of_noise()) {
      shift_losses(*run, by * level);
      shift_weights(*run, by * level);
    }
  }

  std::vector<std::pair<Record*, double>> shares_of_noise() {
    return {{&whole, 0}, {&first, 0}, {&again, 1}, {&third, -1}, {&later, 0.5}, {&second, 2}};
  }

  Question question = Question::kContinues;
  Lineage chain{&first, &second};
  std::map<Request, const Record*> answers;  // in place of the usual ones
  Judgement judgement;

 private:
  const Record* answer_to(Request request) const {
    if (answers.contains(request)) return answers.at(request);
    if (request == Request::kResumeFromEnd) return from_end ? &*from_end : nullptr;
    return request == Request::kSecondControl ? &again : request == Request::kThirdControl ? &third : &later;
  }
};

}  // namespace ckptcheck
