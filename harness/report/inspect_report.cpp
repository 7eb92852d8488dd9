#include "harness/report/inspect_report.h"

#include <algorithm>

#include "harness/report/json_report.h"
#include "harness/report/outline.h"
#include "harness/report/style.h"

namespace ckptcheck {
namespace {

template <typename Components>
Words names_of(const Components& components) {
  Words names;
  for (const Component component : components) names.emplace_back(name_of(component));
  return names;
}

Words notes_of(const Inspection& inspection) {
  Words notes = inspection.checkpoint.notes;
  Words keys = inspection.credentials;
  std::replace(keys.begin(), keys.end(), std::string(), std::string("its value"));
  if (!keys.empty())
    notes.insert(notes.begin(),
                 fmt::format("it holds a credential in {}; remove the secret before you publish it",
                             join_some(keys, 8)));
  if (peft::form_of(inspection.checkpoint.tree) == peft::Form::kWrapped)
    notes.push_back(peft::about_wrapped("it"));
  if (inspection.survey.has_several_steps)
    notes.emplace_back(
        "it holds several checkpoints; the step is the latest one's, and the components are those of any");
  for (const CheckpointFile& file : inspection.checkpoint.files) {
    if (file.unread)
      notes.push_back(
          fmt::format("{} is {}, which this release takes only as bytes", file.name, file.format));
  }
  if (inspection.verification)
    notes.insert(notes.end(), inspection.verification->notes.begin(), inspection.verification->notes.end());
  return notes;
}

Value json_of(const std::vector<peft::AdapterOrigin>& adapters) {
  const auto if_known = [](const std::string& text) { return text.empty() ? Value() : Value(text); };
  Value::List list;
  for (const peft::AdapterOrigin& each : adapters)
    list.emplace_back(Value::Table{{"folder", each.folder},
                                   {"peft_type", if_known(each.peft_type)},
                                   {"base_model", if_known(each.base_model)},
                                   {"revision", if_known(each.revision)}});
  return list;
}

Words lines_of(const std::vector<peft::AdapterOrigin>& adapters) {
  Words lines;
  for (const peft::AdapterOrigin& each : adapters) {
    lines.push_back(fmt::format("{}a PEFT adapter{}, which needs its base model{}{}",
                                each.folder.empty() ? "" : each.folder + ": ",
                                each.peft_type.empty() ? "" : " of type " + each.peft_type,
                                each.base_model.empty() ? "; no adapter_config.json says which"
                                                        : fmt::format(" \"{}\"", each.base_model),
                                each.revision.empty() ? "" : " at revision " + each.revision));
  }
  return lines;
}

Words lines_of(const std::map<std::string, Subclass>& subclasses) {
  std::map<std::pair<std::string, bool>, std::pair<Words, std::uint64_t>> types;
  for (const auto& [key, subclass] : subclasses) {
    auto& [keys, bytes] = types[{subclass.type, subclass.is_decoded}];
    keys.push_back(key);
    for (const auto& [name, leaf] : subclass.attributes)
      bytes += std::holds_alternative<Tensor>(leaf) ? std::get<Tensor>(leaf).byte_size() : 0;
  }
  Words lines;
  for (const auto& [type, members] : types) {
    lines.push_back(fmt::format("{}{}{}: {}", type.first.substr(type.first.rfind('.') + 1),
                                members.second > 0 ? " in " + show_bytes(members.second) : "",
                                type.second ? "" : ", not decoded", join_some(members.first)));
  }
  return lines;
}

void add_leaves(const Inspection& inspection, const Tree& tree, Value& report) {
  Value::List tensors, opaque;
  Value::Table scalars;
  for (const auto& [key, leaf] : tree) {
    const auto* tensor = std::get_if<Tensor>(&leaf);
    if (tensor == nullptr) {
      scalars.push_back({key, std::get<Value>(leaf)});
      continue;
    }
    Value entry = tensor->opaque ? Value::Table{{"key", key}, {"bytes", tensor->byte_size()}}
                                 : Value::Table{{"key", key},
                                                {"dtype", name_of(tensor->dtype)},
                                                {"shape", Value::list_of(tensor->shape)}};
    if (const auto digest = inspection.digests.find(key); digest != inspection.digests.end()) {
      entry["sha256"] = digest->second.bytes;
      if (!digest->second.dequantised.empty()) entry["dequantized_f32_sha256"] = digest->second.dequantised;
    }
    if (const auto subclass = inspection.subclasses.find(key); subclass != inspection.subclasses.end()) {
      entry["class"] = subclass->second.type;
      add_leaves(inspection, subclass->second.attributes, entry["stored"]);
    }
    (tensor->opaque ? opaque : tensors).push_back(std::move(entry));
  }
  report["tensors"] = std::move(tensors);
  report["scalars"] = std::move(scalars);
  report["opaque"] = std::move(opaque);
}

}  // namespace

Value json_of(const Inspection& inspection) {
  const Survey& survey = inspection.survey;
  Value report = json_envelope(name_of(inspection.status()));
  report["path"] = inspection.path;
  report["format"] = inspection.checkpoint.format;
  report["elements"] = survey.elements;
  report["bytes"] = survey.bytes;
  report["step"] = survey.step ? Value(*survey.step) : Value();
  report["step_key"] = survey.step ? Value(survey.step_key) : Value();
  report["components"] = Value::Table{{"present", Value::list_of(names_of(survey.present))},
                                      {"absent", Value::list_of(names_of(survey.absent))}};
  Value::List prefixes, files, shared;
  for (const WrapperPrefix& each : survey.prefixes)
    prefixes.emplace_back(
        Value::Table{{"prefix", each.prefix}, {"wrapper", each.wrapper}, {"keys", each.keys}});
  for (const CheckpointFile& file : inspection.checkpoint.files)
    files.emplace_back(Value::Table{{"name", file.name},
                                    {"format", file.format},
                                    {"bytes", file.bytes},
                                    {"has_checksums", file.has_checksums}});
  for (const Words& keys : survey.shared) shared.push_back(Value::list_of(keys));
  report["wrapper_prefixes"] = std::move(prefixes);
  report["adapters"] = json_of(inspection.adapters);
  report["verified"] = inspection.verification.has_value();
  report["findings"] = to_value(inspection.verification ? inspection.verification->findings : Findings{});
  report["notes"] = Value::list_of(notes_of(inspection));
  if (!inspection.credentials.empty()) report["credential_keys"] = Value::list_of(inspection.credentials);
  report["files"] = std::move(files);
  add_leaves(inspection, inspection.checkpoint.tree, report);
  report["shared"] = std::move(shared);
  report["metadata"] = inspection.checkpoint.metadata;
  return report;
}

std::string text_of(const Inspection& inspection, bool unfolded, bool colour) {
  const Checkpoint& checkpoint = inspection.checkpoint;
  const Survey& survey = inspection.survey;
  const std::size_t most = unfolded ? SIZE_MAX : 10;
  const bool lists_every_key = unfolded || !inspection.digests.empty();
  Tree with_attributes = lists_every_key && !inspection.subclasses.empty() ? checkpoint.tree : Tree{};
  for (const auto& [key, subclass] : inspection.subclasses) {
    if (lists_every_key) with_attributes.insert(subclass.attributes.begin(), subclass.attributes.end());
  }
  std::string text = outline_of(with_attributes.empty() ? checkpoint.tree : with_attributes, survey.shared,
                                inspection.digests, lists_every_key);
  text +=
      fmt::format("\n{}: {}{}, {}, {}, {}\n", printable(inspection.path), checkpoint.format,
                  checkpoint.files.size() > 1 ? " of " + counted(std::ssize(checkpoint.files), "file") : "",
                  counted(static_cast<long long>(survey.tensors), "tensor"),
                  counted(static_cast<long long>(survey.elements), "element"), show_bytes(survey.bytes));
  Words metadata, shared, absent, prefixes;
  for (const auto& [key, value] : checkpoint.metadata) {
    const auto* list = value.as<Value::List>();
    if (!key.ends_with("/format"))
      metadata.push_back(fmt::format("{} = {}", key,
                                     list != nullptr && list->size() > 4 ? counted(std::ssize(*list), "value")
                                                                         : shortened(value.show(), 80)));
  }
  for (const Words& keys : survey.shared)
    shared.push_back(fmt::format("#{} {}", shared.size() + 1, join_some(keys, unfolded ? SIZE_MAX : 4)));
  for (const Component component : survey.absent) absent.emplace_back(cost_of_absence(component));
  for (const WrapperPrefix& each : survey.prefixes)
    prefixes.push_back(fmt::format("`{}` in {}, from {}: the plain model will not find them", each.prefix,
                                   counted(static_cast<long long>(each.keys), "key"), each.wrapper));
  text += labelled("metadata", metadata, most) + labelled("shared", shared, most) +
          labelled("subclass", lines_of(inspection.subclasses), most);
  if (survey.step) text += labelled("step", fmt::format("{} ({})", *survey.step, survey.step_key));
  text += labelled("present", join(names_of(survey.present))) + labelled("absent", absent) +
          labelled("adapter", lines_of(inspection.adapters), most) + labelled("wrapper", prefixes) +
          labelled("note", notes_of(inspection), most);
  if (!inspection.verification) return text;
  return text + findings_text(inspection.verification->findings, 1, most) +
         fmt::format("{} {}\n", badge(inspection.status(), colour), summary_of(*inspection.verification));
}

}  // namespace ckptcheck
