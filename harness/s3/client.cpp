#include "harness/s3/client.h"

#include <algorithm>
#include <pugixml.hpp>
#include <utility>

#include "harness/formats/region.h"
#include "harness/formats/store.h"
#include "harness/tree/error.h"
#include "harness/tree/text.h"

namespace ckptcheck::s3 {
namespace {

constexpr std::size_t kMostKeys = 1'000'000;
constexpr std::uint64_t kPartBytes = std::uint64_t{32} << 20U;
constexpr std::uint64_t kMostParts = 10'000;

class Answer {
 public:
  Answer(const HttpResponse& response, const char* name, const Address& address) {
    if (document_.load_buffer(response.body.data(), response.body.size())) root_ = document_.child(name);
    if (root_.empty())
      throw StoreFailure(
          fmt::format("{}: the server's answer is no {}; check the endpoint", address.text(), name));
  }

  const pugi::xml_node* operator->() const { return &root_; }
  bool is_truncated() const { return root_.child("IsTruncated").text().as_bool(); }

  // XML cannot hold every key, so we ask for them encoded. A server that does not do so does not say so.
  std::string key_in(const pugi::xml_node& node, const char* name) const {
    const std::string text = node.child_value(name);
    return std::string_view(root_.child_value("EncodingType")) == "url"
               ? percent_decoded(replaced(text, "+", " "))
               : text;
  }

 private:
  pugi::xml_document document_;
  pugi::xml_node root_;
};

// One that is weak or unquoted in one answer is the same tag.
std::string plain_etag(const std::string& etag) { return replaced(replaced(etag, "W/", ""), "\"", ""); }

}  // namespace

std::optional<Object> Client::head(const Address& address) {
  HttpResponse response = session_.send(address, {{.method = "HEAD"}}, {404});
  if (response.status == 404) return std::nullopt;
  const std::string size = response.header("content-length");
  if (!is_digits(size) || size.size() > 18)
    throw StoreFailure(
        fmt::format("{}: the server's answer has no size; check the endpoint", address.text()));
  Object object{address, std::stoull(size), seconds_since_1970(response.header("last-modified")),
                plain_etag(response.header("etag")), std::move(response.headers)};
  std::erase_if(object.metadata, [](const auto& header) {
    const Words kept{"cache-control", "content-disposition", "content-encoding", "content-language",
                     "content-type"};
    return header.second.empty() ||
           !(contains(kept, header.first) || header.first.starts_with("x-amz-meta-"));
  });
  return object;
}

void Client::read(const Object& object, std::uint64_t offset, std::span<std::byte> into) {
  if (into.empty()) return;
  const std::string range = fmt::format("{}-{}", offset, offset + into.size() - 1);
  Request request{{.headers = {{"range", "bytes=" + range}}, .into = into}};
  if (!object.etag.empty()) request.headers["if-match"] = '"' + object.etag + '"';
  const HttpResponse response = session_.send(object.address, request, {404, 412, 416});
  // Not every server honours If-Match.
  if (response.status / 100 != 2 || plain_etag(response.header("etag")) != object.etag) {
    throw Error("{}: byte {}: the object was replaced or deleted while it was read", object.address.text(),
                offset);
  }
  const bool is_the_range = response.status == 206 ? response.header("content-range") ==
                                                         fmt::format("bytes {}/{}", range, object.size)
                                                   : into.size() == object.size;
  if (!is_the_range || response.received != into.size()) {
    throw StoreFailure(fmt::format("{}: the server sent other bytes than {}, which we asked for",
                                   object.address.text(), range));
  }
}

// A page may be short or empty, and still not be the last.
Listing Client::list(const Address& prefix, std::map<std::string, std::string> query) {
  Request request{.query = std::move(query)};
  request.query.insert({{"list-type", "2"}, {"encoding-type", "url"}, {"prefix", prefix.key}});
  Listing listing;
  while (true) {
    const Answer page(session_.send({prefix.bucket}, request), "ListBucketResult", prefix);
    for (const pugi::xml_node& each : page->children("Contents")) {
      listing.objects.push_back({{prefix.bucket, page.key_in(each, "Key")},
                                 each.child("Size").text().as_ullong(),
                                 seconds_since_1970(each.child_value("LastModified")),
                                 plain_etag(each.child_value("ETag"))});
    }
    for (const pugi::xml_node& each : page->children("CommonPrefixes"))
      listing.folders.push_back(page.key_in(each, "Prefix"));
    const std::size_t found = listing.objects.size() + listing.folders.size();
    if (!page.is_truncated() || (request.query.contains("max-keys") && found > 0)) break;
    if (found >= kMostKeys)
      throw StoreFailure(
          fmt::format("{}: holds more than {} keys, which is our limit", prefix.text(), kMostKeys));
    const std::string token = page->child_value("NextContinuationToken");
    if (token.empty() || token == std::exchange(request.query["continuation-token"], token))
      throw StoreFailure(
          fmt::format("{}: the server cut the listing short, and gave no next page", prefix.text()));
  }
  // Whatever is listed may be deleted, so no server's word is taken for this.
  std::erase_if(listing.objects,
                [&](const Object& each) { return !each.address.key.starts_with(prefix.key); });
  std::erase_if(listing.folders, [&](const std::string& key) { return !key.starts_with(prefix.key); });
  return listing;
}

Listing Client::list_folder(const Address& prefix) { return list(prefix, {{"delimiter", "/"}}); }

std::vector<Object> Client::list_all(const Address& prefix) { return list(prefix, {}).objects; }

bool Client::has_any(const Address& prefix) { return !list(prefix, {{"max-keys", "1"}}).objects.empty(); }

void Client::put(const Address& address, const Tensor& bytes, const Headers& metadata) {
  if (bytes.byte_size() > kPartBytes) return put_in_parts(address, bytes, metadata);
  const std::string body = Region{address.text(), bytes.read, bytes.byte_size()}.start(kPartBytes);
  session_.send(address, {{.method = "PUT", .headers = metadata, .body = body}});
}

void Client::put_in_parts(const Address& address, const Tensor& bytes, const Headers& metadata) {
  const Answer begun(session_.send(address, {{.method = "POST", .headers = metadata}, {{"uploads", ""}}}),
                     "InitiateMultipartUploadResult", address);
  const std::string id = begun->child_value("UploadId");
  const Region file{address.text(), bytes.read, bytes.byte_size()};
  const std::uint64_t step = std::max(kPartBytes, (file.size / kMostParts) + 1);
  std::string parts;
  for (std::uint64_t at = 0; at < file.size; at += step) {
    const std::string number = std::to_string((at / step) + 1);
    const std::string body = file.text(at, std::min(step, file.size - at), "a part");
    const HttpResponse response =
        session_.send(address, {{.method = "PUT", .body = body}, {{"partNumber", number}, {"uploadId", id}}});
    parts += fmt::format("<Part><PartNumber>{}</PartNumber><ETag>{}</ETag></Part>", number,
                         response.header("etag"));
  }
  const std::string body = fmt::format("<CompleteMultipartUpload>{}</CompleteMultipartUpload>", parts);
  session_.send(address, {{.method = "POST", .body = body}, {{"uploadId", id}}});
}

void Client::remove(const Address& address) { session_.send(address, {{.method = "DELETE"}}, {404}); }

// Listing them takes a permission of its own, which a trainer does not need.
void Client::abort_uploads(const Address& prefix) {
  Request request{.query = {{"uploads", ""}, {"prefix", prefix.key}}};
  while (true) {
    const HttpResponse response = session_.send({prefix.bucket}, request, {403, 404, 501});
    if (response.status / 100 != 2) return;
    const Answer page(response, "ListMultipartUploadsResult", prefix);
    for (const pugi::xml_node& each : page->children("Upload")) {
      const Address address{prefix.bucket, page.key_in(each, "Key")};
      if (address.key.starts_with(prefix.key))
        session_.send(address, {{.method = "DELETE"}, {{"uploadId", each.child_value("UploadId")}}},
                      {403, 404});
    }
    const std::string next = page->child_value("NextUploadIdMarker");
    if (!page.is_truncated() || next == std::exchange(request.query["upload-id-marker"], next)) return;
    request.query["key-marker"] = page->child_value("NextKeyMarker");
  }
}

}  // namespace ckptcheck::s3
