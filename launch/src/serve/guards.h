#pragma once

#include <string_view>

#include "launch/src/serve/settings.h"
#include "shardex/v1/service.pb.h"

/// What is refused before it reaches the ranks. Each check throws a Failure.
namespace shardex::detail {

/// Of the value of the metadata "authorization". The time that it takes tells nothing of the token.
void check_token(const ServerSettings& settings, std::string_view authorization);

void check_call(const ServerSettings& settings, const v1::Request& request);
void check_call(const ServerSettings& settings, const v1::FetchRequest& request);
void check_call(const ServerSettings& settings, const v1::UploadRequest::Header& header);
void check_call(const ServerSettings& settings, const v1::EvaluateRequest::Header& header);
void check_call(const ServerSettings& settings, const v1::StopRequest& request);

}  // namespace shardex::detail
