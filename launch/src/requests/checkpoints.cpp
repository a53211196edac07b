#include "launch/src/requests/checkpoints.h"

#include <cctype>
#include <charconv>
#include <cmath>

#include "dist/src/io/local_files.h"
#include "launch/src/requests/lines.h"
#include "launch/src/requests/messages.h"
#include "mesh/src/fail.h"
#include "mesh/src/text.h"
#include "shardex/files.h"

namespace shardex::detail {
namespace {

template <class Request>
CheckpointOptions options_of(std::string_view verb, const Request& request,
                             const ProgressSink& progress) {
  required(verb, "source", request.source());
  required(verb, "path", request.path());
  CheckpointOptions options{.verify = !request.no_verify(),
                            .sync = !request.no_sync(),
                            .dry_run = request.dry_run(),
                            .progress = progress,
                            .prefix = request.prefix()};
  if (!request.memory().empty()) options.memory = parse_size(verb, "memory", request.memory());
  return options;
}

v1::Reply reply_of(const CheckpointInfo& info) {
  v1::Reply reply;
  v1::Reply::Checkpoint& checkpoint = *reply.mutable_checkpoint();
  // The two are numbered alike.
  static_assert(static_cast<int>(CheckpointInfo::Kind::dcp) == v1::Reply::Checkpoint::DCP);
  checkpoint.set_kind(static_cast<v1::Reply::Checkpoint::Kind>(info.kind));
  for (const TensorInfo& tensor : info.tensors) {
    v1::Reply::Checkpoint::Tensor& entry = *checkpoint.add_tensors();
    entry.set_name(valid_utf8(tensor.name));
    entry.set_dtype(tensor.dtype);
    entry.mutable_shape()->Add(tensor.shape.begin(), tensor.shape.end());
    entry.set_bytes(tensor.bytes);
    for (const Layout& layout : tensor.layouts) entry.add_layouts(to_string(layout));
  }
  for (const CheckpointInfo::File& file : info.files) {
    v1::Reply::Checkpoint::File& entry = *checkpoint.add_files();
    entry.set_name(valid_utf8(file.name));
    entry.set_bytes(file.bytes);
  }
  for (const auto& [key, value] : info.metadata) {
    (*checkpoint.mutable_metadata())[valid_utf8(key)] = valid_utf8(value);
  }
  for (const std::string& name : info.replicated) checkpoint.add_replicated(valid_utf8(name));
  for (const std::string& name : info.skipped) checkpoint.add_skipped(valid_utf8(name));
  return reply;
}

}  // namespace

std::int64_t parse_size(std::string_view verb, std::string_view field, std::string_view text) {
  text = trimmed(text);
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  std::string unit(trimmed(text.substr(end - text.data())));
  for (char& c : unit) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  const std::size_t power = std::string_view("KMGT").find(unit[0]) + 1;
  if (power > 0) unit.erase(0, 1);
  number *= std::pow(unit == "B" ? 1000 : 1024, power);
  const bool known = unit.empty() || unit == "B" || (unit == "IB" && power > 0);
  if (error != std::errc() || !known || !(number >= 0 && number < 0x1p62)) {
    fail(ErrorKind::value, verb, "got '{:.40}' for the {}; expected a size such as 256MiB or 5GB",
         text, field);
  }
  return static_cast<std::int64_t>(number);
}

v1::Reply listing_of(const v1::Request::Info& request) {
  if (!is_npy(request.path())) return reply_of(checkpoint_info(request.path()));
  const Spec spec = info(request.path(), {.dtype = parse_if_given(request.dtype(), parse_dtype)});
  v1::Reply reply;
  add_spec(reply, spec);
  return reply;
}

v1::Reply run_checkpoint_request(const World& world, const v1::Request& request,
                                 const ProgressSink& progress) {
  if (request.has_split()) {
    const v1::Request::Split& split = request.split();
    return reply_of(split_checkpoint(world, split.source(), split.path(),
                                     {split.ranks(), split.rules(), split.config()},
                                     options_of("split", split, progress)));
  }
  if (request.has_merge()) {
    const v1::Request::Merge& merge = request.merge();
    MergeOptions files;
    if (!merge.file_size().empty()) {
      files.file_size = parse_size("merge", "file size", merge.file_size());
    }
    CheckpointOptions options = options_of("merge", merge, progress);
    if (!merge.format().empty()) options.format = merge.format();
    return reply_of(merge_checkpoint(world, merge.source(), merge.path(), files, options));
  }
  const v1::Request::Info& info = request.info();
  if (!info.verify() || is_npy(info.path())) return listing_of(info);
  // There is a pass over the data only if it has checksums.
  bool verified = false;
  const auto note = [&](const Progress& pass) {
    verified = true;
    if (progress) progress(pass);
  };
  v1::Reply reply = reply_of(verify_checkpoint(world, info.path(), {.progress = note}));
  reply.mutable_checkpoint()->set_verified(verified);
  return reply;
}

}  // namespace shardex::detail
