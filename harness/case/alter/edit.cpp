#include <cstring>

#include "harness/case/alter/alter.h"
#include "harness/formats/json.h"
#include "harness/formats/safetensors.h"
#include "harness/tree/glob.h"

namespace ckptcheck {
namespace {

using Apply = std::function<void(const fs::path&)>;

Apply on_tensors(const std::function<void(Tree&)>& change) {
  return [change](const fs::path& file) {
    Tree tensors = read_safetensors(file);
    change(tensors);
    // The tensors still read from the old file, so the new one is written beside it. Any fixed name
    // there could be a link of the trainer's.
    const fs::path staging = make_unique_folder(file.parent_path() / ".edited-");
    write_safetensors(tensors, staging / file.filename());
    fs::rename(staging / file.filename(), file);
    fs::remove(staging);
  };
}

Tensor& tensor_at(Tree& tensors, const std::string& key) {
  if (!tensors.contains(key))
    throw Error("there is no tensor \"{}\"; {}", key, suggest(key, keys_of(tensors)));
  return std::get<Tensor>(tensors.at(key));
}

Apply drop(const Node& table) {
  return on_tensors([glob = table.at("drop").text()](Tree& tensors) {
    if (std::erase_if(tensors, [&](const auto& entry) { return glob_matches(glob, entry.first); }) == 0) {
      throw Error("\"{}\" matches no tensor", glob);
    }
  });
}

Apply rename(const Node& table) {
  return on_tensors([from = table.at("rename").text(), to = table.at("to").text()](Tree& tensors) {
    Tree renamed;
    for (const auto& [key, leaf] : tensors) {
      const std::size_t at = key.find(from);
      add_tree(renamed, at == std::string::npos ? key : std::string(key).replace(at, from.size(), to),
               {{"", leaf}});
    }
    if (keys_of(renamed) == keys_of(tensors))
      throw Error("replacing \"{}\" with \"{}\" changes no key", from, to);
    tensors = renamed;
  });
}

Apply copy(const Node& table) {
  return on_tensors([from = table.at("copy").text(), to = table.at("to").text()](Tree& tensors) {
    tensors[to] = Tensor(tensor_at(tensors, from));
  });
}

Apply overwrite(const Node& table) {
  std::vector<std::uint64_t> patterns;
  for (const Node& bits : table.at("bits").items()) patterns.push_back(bits.integer(0));
  if (patterns.empty()) table.at("bits").fail("is empty, so nothing would change");
  return on_tensors([key = table.at("overwrite").text(), patterns](Tree& tensors) {
    Tensor& tensor = tensor_at(tensors, key);
    if (patterns.size() > tensor.elements()) throw Error("{} has only {} elements", key, tensor.elements());
    const std::size_t width = size_of(tensor.dtype);
    std::vector<std::byte> bytes = tensor.bytes();
    for (std::size_t i = 0; i < patterns.size(); ++i) {
      if (width < sizeof patterns[i] && patterns[i] >> (8 * width) != 0) {
        throw Error("{:#x} does not fit in an element of {}", patterns[i], tensor.show());
      }
      std::memcpy(&bytes[i * width], &patterns[i], width);
    }
    tensor = Tensor::from_bytes(tensor.dtype, tensor.shape, bytes);
  });
}

// Returns whether `here`, the value at `path`, is or holds `key`.
bool replace(Value& here, const std::string& path, const std::string& key, const Value& value) {
  if (path == key) {
    here = value;
    return true;
  }
  if (auto* table = here.as<Value::Table>()) {
    for (Field& field : *table) {
      if (replace(field.value, join_key(path, field.key), key, value)) return true;
    }
  } else if (auto* list = here.as<Value::List>()) {
    for (std::size_t i = 0; i < list->size(); ++i) {
      if (replace((*list)[i], join_key(path, std::to_string(i)), key, value)) return true;
    }
  }
  return false;
}

Apply set(const Node& table) {
  return [key = table.at("set").text(), value = table.at("value").value()](const fs::path& file) {
    Value json = read_json(file);
    if (!replace(json, "", key, value))
      throw Error("there is no key \"{}\"; {}", key, suggest(key, keys_of(tree_of(json))));
    write_file(file, to_json(json, 2) + "\n");
  };
}

struct Kind {
  Words keys;  // the first names it
  Apply (*read)(const Node&);
};

}  // namespace

Alteration read_edit(const Node& table) {
  const std::vector<Kind> kinds{{{"drop", "file"}, drop},
                                {{"rename", "to", "file"}, rename},
                                {{"copy", "to", "file"}, copy},
                                {{"overwrite", "bits", "file"}, overwrite},
                                {{"set", "value", "file"}, set}};
  Alteration edit{table.place(), std::nullopt, true, choose_kind(table, kinds).read(table)};
  if (const auto file = table.find("file")) edit.file = file->text();
  return edit;
}

}  // namespace ckptcheck
