// Reads the scalars of a TensorBoard event file. It is a series of TFRecords, each a 64-bit length, its
// checksum, an Event and its checksum. The field numbers are those of event.proto, summary.proto,
// tensor.proto and tensor_shape.proto in TensorBoard.
#include <bit>
#include <boost/crc.hpp>
#include <cstring>
#include <protozero/pbf_reader.hpp>

#include "harness/record/metrics/readers.h"

namespace ckptcheck::metrics {
namespace {

using protozero::pbf_reader;
using protozero::tag_and_type;
using Wire = protozero::pbf_wire_type;

constexpr std::size_t kLengthSize = 8;
constexpr std::size_t kChecksumSize = 4;

constexpr auto kEventStep = tag_and_type(2, Wire::varint);
constexpr auto kEventSummary = tag_and_type(5, Wire::length_delimited);
constexpr auto kValueTag = tag_and_type(1, Wire::length_delimited);
constexpr auto kValueSimple = tag_and_type(2, Wire::fixed32);
constexpr auto kValueTensor = tag_and_type(8, Wire::length_delimited);
constexpr auto kTensorType = tag_and_type(1, Wire::varint);
constexpr auto kTensorShape = tag_and_type(2, Wire::length_delimited);
constexpr auto kTensorContent = tag_and_type(4, Wire::length_delimited);
constexpr auto kTensorFloats = tag_and_type(5, Wire::length_delimited);
constexpr auto kTensorDoubles = tag_and_type(6, Wire::length_delimited);
constexpr protozero::pbf_tag_type kSummaryValue = 1;
constexpr protozero::pbf_tag_type kShapeDimension = 2;
constexpr protozero::pbf_tag_type kDimensionSize = 1;
constexpr std::int64_t kFloat = 1;
constexpr std::int64_t kDouble = 2;

template <typename Number>
Number load(const char* bytes) {
  static_assert(std::endian::native == std::endian::little);
  Number number{};
  std::memcpy(&number, bytes, sizeof number);
  return number;
}

// The checksum is a masked CRC-32C, and follows the `size` bytes that it covers.
bool is_intact(std::string_view bytes, std::size_t size) {
  boost::crc_optimal<32, 0x1EDC6F41, 0xFFFFFFFF, 0xFFFFFFFF, true, true> crc;
  crc.process_bytes(bytes.data(), size);
  const std::uint32_t masked = std::rotr(static_cast<std::uint32_t>(crc.checksum()), 15) + 0xA282EAD8U;
  return masked == load<std::uint32_t>(&bytes[size]);
}

bool has_one_element(pbf_reader shape) {
  while (shape.next(kShapeDimension, Wire::length_delimited)) {
    pbf_reader dimension = shape.get_message();
    if (!dimension.next(kDimensionSize, Wire::varint) || dimension.get_int64() != 1) return false;
  }
  return true;
}

std::optional<double> scalar_of(pbf_reader tensor) {
  std::int64_t type = 0;
  protozero::data_view bytes;
  while (tensor.next()) {
    switch (tensor.tag_and_type()) {
      case kTensorType:
        type = tensor.get_int64();
        break;
      case kTensorShape:
        if (!has_one_element(tensor.get_message())) return std::nullopt;
        break;
      case kTensorContent:
      case kTensorFloats:
      case kTensorDoubles:
        bytes = tensor.get_view();
        break;
      default:
        tensor.skip();
    }
  }
  if (type == kFloat && bytes.size() == sizeof(float)) return load<float>(bytes.data());
  if (type == kDouble && bytes.size() == sizeof(double)) return load<double>(bytes.data());
  return std::nullopt;
}

struct Event {
  std::int64_t step = 0;
  std::vector<std::pair<std::string, double>> scalars;
};

void add_scalar(pbf_reader value, Event& event) {
  std::string tag;
  std::optional<double> scalar;
  while (value.next()) {
    switch (value.tag_and_type()) {
      case kValueTag:
        tag = value.get_string();
        break;
      case kValueSimple:
        scalar = value.get_float();
        break;
      case kValueTensor:
        scalar = scalar_of(value.get_message());
        break;
      default:
        value.skip();
    }
  }
  if (scalar) event.scalars.emplace_back(std::move(tag), *scalar);
}

Event parse_event(std::string_view bytes) {
  Event event;
  for (pbf_reader fields(bytes.data(), bytes.size()); fields.next();) {
    switch (fields.tag_and_type()) {
      case kEventStep:
        event.step = fields.get_int64();
        break;
      case kEventSummary:
        for (pbf_reader summary = fields.get_message(); summary.next(kSummaryValue, Wire::length_delimited);)
          add_scalar(summary.get_message(), event);
        break;
      default:
        fields.skip();
    }
  }
  return event;
}

}  // namespace

bool starts_as_event_file(std::string_view start) {
  return start.size() >= kEventHeaderSize && is_intact(start, kLengthSize);
}

bool is_named_as_event_file(const fs::path& file) {
  return file.filename().string().find(".tfevents.") != std::string::npos;
}

void read_events(const Content& content, Rows& rows) {
  // The name under which an event's own step is a column. A tag of that name is passed over.
  const std::string own_step = "step";
  if (!rows.format.step) rows.format.step = own_step;
  rows.unit = Rows::Unit::kByte;
  std::optional<std::pair<std::int64_t, bool>> last_row;
  for (std::size_t at = 0; at < content.bytes.size();) {
    const auto refusal = [&](std::string_view cause) {
      return PlacedError({rows.file}, fmt::format("byte {}: {}", at, cause));
    };
    const std::string_view rest = content.bytes.substr(at);
    const bool has_header = rest.size() >= kEventHeaderSize;
    if (has_header && !is_intact(rest, kLengthSize))
      throw refusal("the length of an event does not match its checksum; the file is damaged");
    const std::uint64_t size = has_header ? load<std::uint64_t>(&rest.front()) : 0;
    constexpr std::size_t kFrame = kEventHeaderSize + kChecksumSize;
    if (rest.size() < kFrame || rest.size() - kFrame < size) {
      if (content.may_be_cut_short) return;
      throw refusal("the file ends in the middle of an event; close the writer before the trainer exits");
    }
    if (!is_intact(rest.substr(kEventHeaderSize), size))
      throw refusal("an event does not match its checksum; the file is damaged");
    Event event;
    try {
      event = parse_event(rest.substr(kEventHeaderSize, size));
    } catch (const protozero::exception&) {
      throw refusal("the record is not a TensorBoard event");
    }
    // The scalars of one step make one row, so that metrics_step can name another tag.
    const std::pair row{event.step, at < content.from};
    for (const auto& [tag, scalar] : event.scalars) {
      if (tag == own_step) continue;
      if (row != last_row || rows.last_row_has(tag)) {
        rows.start_row(at, row.second);
        rows.add(own_step, event.step);
        last_row = row;
      }
      rows.add(tag, scalar);
    }
    at += kFrame + size;
  }
}

}  // namespace ckptcheck::metrics
