#include "harness/s3/session.h"

#include <fmt/core.h>
#include <re2/re2.h>

#include <algorithm>
#include <cmath>
#include <pugixml.hpp>
#include <random>
#include <thread>
#include <utility>

#include "harness/formats/store.h"
#include "harness/tree/text.h"

namespace ckptcheck::s3 {
namespace {

std::string error_field(const HttpResponse& response, const char* name) {
  pugi::xml_document document;
  document.load_buffer(response.body.data(), response.body.size());
  return document.child("Error").child_value(name);
}

// The completion of an upload may report its failure in the body of a success.
bool is_success(const HttpResponse& response) {
  return response.broken.empty() && response.status / 100 == 2 &&
         (response.body.find("<Error>") == std::string::npos || error_code_of(response).empty());
}

bool is_worth_repeating(const HttpResponse& response) {
  if (!response.broken.empty()) return response.may_heal;
  constexpr std::array kStatuses{408L, 429L, 500L, 502L, 503L, 504L};
  return std::ranges::count(kStatuses, response.status) > 0 ||
         contains({"InternalError", "OperationAborted", "RequestTimeout", "SlowDown"},
                  error_code_of(response));
}

// Twice as long each time, and at random so that threads that were throttled together come back apart.
void back_off(int attempt, const HttpResponse& response) {
  constexpr double kFirstSeconds = 0.2;
  constexpr double kLongestSeconds = 20;
  std::random_device random;
  double seconds = kFirstSeconds * std::exp2(attempt - 1) * std::uniform_real_distribution(0.5, 1.0)(random);
  if (int asked = 0; RE2::FullMatch(response.header("retry-after"), R"((\d+))", &asked))
    seconds = std::max<double>(seconds, asked);
  std::this_thread::sleep_for(std::chrono::duration<double>(std::min(seconds, kLongestSeconds)));
}

// Only the code and the message are shown. The rest of an error may repeat the request's token.
std::string cause_of(const HttpResponse& response, const Credentials& credentials) {
  if (!response.broken.empty()) return response.broken;
  std::string cause = fmt::format("the server answers {}", response.status);
  if (const std::string code = error_code_of(response); !code.empty())
    cause += fmt::format(" {} ({})", code, shortened(error_field(response, "Message"), 200));
  if (response.status != 401 && response.status != 403) return cause;
  return cause + (credentials.key_id.empty()
                      ? "; no credentials were found, so set AWS_PROFILE, or AWS_ACCESS_KEY_ID and "
                        "AWS_SECRET_ACCESS_KEY, or log in with the AWS CLI"
                      : "; check the credentials, and that they may list and read there");
}

}  // namespace

std::string error_code_of(const HttpResponse& response) { return error_field(response, "Code"); }

// The query is in the order and the encoding in which it is signed.
std::string url_of(const Address& address, const std::map<std::string, std::string>& query,
                   const Settings& settings, const std::string& region) {
  std::string url = settings.endpoint;
  const bool is_aws = url.empty();
  if (is_aws)
    url = fmt::format("https://s3.{}.amazonaws.com{}", region, region.starts_with("cn-") ? ".cn" : "");
  // A certificate does not cover a name with dots.
  const bool is_in_host =
      settings.addressing_style == "virtual" ||
      (is_aws && settings.addressing_style != "path" && RE2::FullMatch(address.bucket, "[a-z0-9-]+"));
  is_in_host ? url.insert(url.find("://") + 3, address.bucket + ".") : url.append("/" + address.bucket);
  if (is_in_host || !address.key.empty()) url += "/" + replaced(percent_encoded(address.key), "%2F", "/");
  char separator = '?';
  for (const auto& [name, value] : query)
    url += fmt::format("{}{}={}", std::exchange(separator, '&'), name, percent_encoded(value));
  return url;
}

Session::Session(Settings settings)
    : settings_(std::move(settings)), credentials_(settings_), http_(settings_.ca_bundle) {}

std::string Session::region_of(const std::string& bucket) {
  const std::scoped_lock lock(mutex_);
  return regions_.emplace(bucket, settings_.region).first->second;
}

// No Location is followed, so the credentials go only to the endpoint or to AWS.
bool Session::follow_to_region(const std::string& bucket, const std::string& asked,
                               const HttpResponse& response) {
  std::string region = response.header("x-amz-bucket-region");
  if (region.empty()) region = error_field(response, "Region");
  if (region == asked || !RE2::FullMatch(region, "[a-z0-9-]+")) return false;
  const std::scoped_lock lock(mutex_);
  regions_[bucket] = region;
  return true;
}

HttpResponse Session::send(const Address& address, const Request& request,
                           const std::vector<long>& expected) {
  bool has_moved = false;
  for (int attempt = 1;;) {
    const Credentials credentials = credentials_.current();
    const std::string region = region_of(address.bucket);
    HttpResponse response =
        http_.send(url_of(address, request.query, settings_, region), request, credentials, region);
    if (is_success(response)) return response;
    if (!has_moved && follow_to_region(address.bucket, region, response)) {
      has_moved = true;
      continue;
    }
    if (response.broken.empty() && std::ranges::count(expected, response.status) > 0) return response;
    if (attempt >= settings_.attempts || !is_worth_repeating(response)) {
      const Address shown{address.bucket,
                          request.query.contains("prefix") ? request.query.at("prefix") : address.key};
      throw StoreFailure(fmt::format("{}: {}{}", shown.text(), cause_of(response, credentials),
                                     attempt > 1 ? fmt::format(", after {} attempts", attempt) : ""));
    }
    back_off(attempt++, response);
  }
}

}  // namespace ckptcheck::s3
