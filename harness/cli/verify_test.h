#pragma once

#include "harness/cli/shell_test.h"
#include "harness/formats/safetensors.h"
#include "testing/archive.h"

namespace ckptcheck {

inline Tensor floats(const Shape& shape, const std::vector<float>& values) {
  return Tensor::from_floats(shape, values);
}
inline Tree model(float value = 1) { return {{"fc.weight", floats({1, 2}, {value, 2})}}; }

class Verify : public ShellTest {
 protected:
  void SetUp() override { fs::create_symlink(source_path("fixtures/checkpoints"), scratch / "s"); }

  void save(const std::string& name, const Tree& tensors = model()) const {
    const fs::path path = scratch.write(name, "");
    if (name.ends_with(".safetensors")) return write_safetensors(tensors, path);
    write_torch(path, tensors);
  }

  // An index, and one shard that it lists.
  void save_shards(const std::string& index, const std::string& shard, const Tree& tensors) const {
    save(fs::path(index).parent_path() / shard, tensors);
    Value::Table map;
    for (const auto& [key, leaf] : tensors) map.push_back({key, shard});
    scratch.write(index, to_json(Value::Table{{"weight_map", map}}));
  }

  // A torch.save file with a weight and more pickled entries.
  void save_with(const std::string& name, const std::string& entries) const {
    write_zip(scratch.write(name, ""),
              {{"a/data.pkl", bytes_of("\x80\2}(" + pickled("fc.weight") +
                                       pickled_tensor("FloatStorage", "0", 2, 0, {2}, {1}) + entries + "u.")},
               {"a/data/0", bytes_of(std::string(8, '\0'))}});
  }

  // The status, and then the first finding's code or the error.
  std::string verdict(const std::string& path = "d") {
    const int code = shell("ckptcheck inspect --verify --json " + path);
    if (code == 0) return "PASS";
    return code == 2 ? "ERROR " + json("error") : json("status") + " " + json("findings/0/code");
  }

  // Of a copy of a sample, after a shell line has run in it.
  std::string verdict_after(const std::string& sample, const std::string& line) {
    EXPECT_EQ(shell(fmt::format("rm -rf d; cp -r s/{}/ckpt d; cd d; {}", sample, line)), 0) << line;
    return verdict();
  }

  std::string verdict_of_files(const Words& names) {
    fs::remove_all(scratch / "d");
    for (const std::string& name : names) save("d/" + name);
    return verdict();
  }

  std::string verdict_of_tensors(Tree tensors) {
    tensors.merge(model());
    save("a.safetensors", tensors);
    return verdict("a.safetensors");
  }

  std::string verdict_of_scalars(const std::string& text) {
    save("d/model.safetensors");
    scratch.write("d/state.json", text);
    return verdict();
  }
};

}  // namespace ckptcheck
