#include "harness/launch/output_paths.h"

#include <cstdlib>

#include "harness/formats/store.h"
#include "harness/s3/address.h"

namespace ckptcheck {
namespace {

bool starts_in_out(const Node& node) { return uses_placeholder({node.text()}, "out"); }

// The harness moves, copies and damages these paths, so they must lie in the folder that it made.
std::string path_in_out(const Node& node) {
  const std::string text = node.text();
  const fs::path path = fs::path(text).lexically_normal();
  if (path.empty() || *path.begin() != "{out}" || text.find("{out}", 1) != std::string::npos)
    node.fail("must be {out} or a path inside it, such as \"{out}/last.pt\"");
  return path.lexically_relative("{out}").string();
}

// The script may keep other state, such as its best model, anywhere in its project.
fs::path output_folder_of(const fs::path& checkpoint, const TrainerFile& trainer) {
  fs::path project = fs::weakly_canonical(trainer.folder());
  if (project != "/" && is_inside(checkpoint, project)) return project;
  fs::path folder = checkpoint.parent_path();
  while (folder.string().find_first_of("*{") != std::string::npos) folder = folder.parent_path();
  return folder;
}

std::string output_path(const Node& node, const TrainerFile& trainer) {
  if (is_address(node.text()))
    node.fail("must be a file on the disk, since it is read while the trainer runs");
  if (!trainer.in_place || starts_in_out(node)) return path_in_out(node);
  const fs::path path = real_path_of(node, trainer);
  if (!is_inside(path, *trainer.in_place) || path == *trainer.in_place) {
    node.fail(fmt::format("must lie inside the output folder, {}; `out` chooses another",
                          trainer.in_place->string()));
  }
  return path.lexically_relative(*trainer.in_place);
}

s3::Address address_in(const Node& node) {
  try {
    return s3::Address::parse(node.text());
  } catch (const PlacedError&) {
    throw;
  } catch (const Error&) {
    node.fail("must be of the form s3://BUCKET/KEY, with no placeholder in the bucket");
  }
}

void read_s3_paths(const Node& root, TrainerFile& trainer) {
  const Node node = root.at("checkpoint");
  if (starts_in_out(node)) node.fail("an address cannot have {out}, which is a folder on the disk; see {s3}");
  s3::Address checkpoint = address_in(node);
  checkpoint.key.erase(checkpoint.key.find_last_not_of('/') + 1);
  if (checkpoint.key.empty()) node.fail("names only a bucket; add the checkpoint's key");
  const std::string fixed = checkpoint.key.substr(0, checkpoint.key.find_first_of("*{"));
  s3::Address folder{checkpoint.bucket, fixed.substr(0, fixed.rfind('/') + 1)};
  if (const auto out = root.find("out")) {
    folder = address_in(*out).as_folder();
    if (folder.bucket != checkpoint.bucket || !fixed.starts_with(folder.key))
      out->fail("must be a folder that holds `checkpoint`");
  }
  trainer.s3_folder = folder.text();
  trainer.checkpoint = fs::path(fmt::format("{}/{}", kObjectFolder, checkpoint.key.substr(folder.key.size())))
                           .lexically_normal();
}

void read_checkpoint_path(const Node& root, TrainerFile& trainer) {
  const Node checkpoint = root.at("checkpoint");
  if (const auto out = root.find("out")) {
    if (is_address(out->text())) out->fail("is an address, so `checkpoint` must be one inside it");
    trainer.in_place = real_path_of(*out, trainer);
  } else if (!starts_in_out(checkpoint)) {
    trainer.in_place = output_folder_of(real_path_of(checkpoint, trainer), trainer);
  }
  if (trainer.in_place && trainer.isolate == Isolate::kNo)
    checkpoint.fail(
        "must be {out} or a path inside it, since with isolate = false a run would replace real files");
  if (trainer.in_place == "/") root.find("out").value_or(checkpoint).fail("the output folder cannot be /");

  trainer.checkpoint = output_path(checkpoint, trainer);
}

}  // namespace

fs::path real_path_of(const Node& node, const TrainerFile& trainer) {
  std::string text = node.text();
  if (text.empty()) node.fail("is empty");
  const char* home = std::getenv("HOME");
  if ((text == "~" || text.starts_with("~/")) && home != nullptr) text.replace(0, 1, home);
  std::error_code refused;
  const fs::path path = fs::weakly_canonical(trainer.folder() / text, refused);
  if (refused) node.fail("cannot be followed: " + refused.message());
  return path.has_filename() ? path : path.parent_path();
}

void read_output_paths(const Node& root, TrainerFile& trainer) {
  is_address(root.at("checkpoint").text()) ? read_s3_paths(root, trainer)
                                           : read_checkpoint_path(root, trainer);
  if (const auto metrics = root.find("metrics")) trainer.metrics = output_path(*metrics, trainer);

  if (const auto hide = root.find("hide")) {
    if (!trainer.in_place) hide->fail("is only for a trainer that saves in place, outside {out}");
    // A link is hidden itself, and not what it leads to.
    for (const std::string& text : hide->texts()) {
      const fs::path path = fs::path(text).has_filename() ? fs::path(text) : fs::path(text).parent_path();
      const Value folder = path.has_parent_path() ? path.parent_path().string() : ".";
      trainer.hide.push_back(real_path_of(Node(folder, hide->place().file, hide->place().line), trainer) /
                             path.filename());
    }
  } else if (trainer.in_place) {
    trainer.hide.push_back(*trainer.in_place / trainer.checkpoint);
    if (trainer.metrics) trainer.hide.push_back(*trainer.in_place / *trainer.metrics);
  }
}

}  // namespace ckptcheck
