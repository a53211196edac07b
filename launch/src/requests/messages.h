#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "dist/src/io/files/paths.h"
#include "launch/src/requests/lines.h"
#include "mesh/src/fail.h"
#include "shardex/checkpoint.h"
#include "shardex/files.h"
#include "shardex/proto.h"
#include "shardex/v1/request.pb.h"

/// The fields that several requests and replies have.
namespace shardex::detail {

/// `text`, which is that of `field`. Throws if it is blank.
inline const std::string& required(std::string_view verb, std::string_view field,
                                   const std::string& text) {
  if (trimmed(text).empty()) fail(ErrorKind::value, verb, "\"{}\" is missing or empty", field);
  return text;
}

/// Nothing for a field that is blank.
template <class Parse>
[[nodiscard]] auto parse_if_given(const std::string& text, Parse parse) {
  return trimmed(text).empty() ? std::nullopt : std::optional(parse(text));
}

template <class Message>
[[nodiscard]] Shape shape_in(const Message& message) {
  return {message.shape().begin(), message.shape().end()};
}

template <class Message>
[[nodiscard]] Spec spec_in(const Message& message) {
  return {parse_dtype(message.dtype()), shape_in(message)};
}

/// Sets the shape, dtype, layout and mesh of a Reply or a message like it.
template <class Message>
void add_spec(Message& message, const Spec& spec) {
  message.mutable_shape()->Add(spec.shape().begin(), spec.shape().end());
  message.set_dtype(to_string(spec.dtype()));
  if (!spec.layout()) return;
  message.set_layout(to_string(spec.layout()->placements()));
  message.set_mesh(to_string(spec.layout()->mesh()));
}

/// The text of the mesh that a load or a get names. Empty for other requests.
[[nodiscard]] inline const std::string& mesh_in(const v1::Request& request) {
  return request.has_load() ? request.load().mesh() : request.get().mesh();
}

/// Whether a load asks for a tensor by its own name, as wte.weight=model.safetensors does.
[[nodiscard]] inline bool names_its_tensor(const v1::Request::Load& load) {
  const std::string_view name = trimmed(load.name());
  const std::string& path = load.path();
  if (name.find('.') == std::string_view::npos || path.ends_with(".npy") || names_pieces(path)) {
    return false;
  }
  // The only tensor of a file may be given any name.
  const std::vector<TensorInfo> tensors = checkpoint_info(path).tensors;
  return tensors.size() != 1 || tensors[0].name == name;
}

/// All but the index, which may hold names.
[[nodiscard]] inline LoadOptions options_in(const v1::Request::Load& load) {
  LoadOptions options{.dtype = parse_if_given(load.dtype(), parse_dtype)};
  if (!load.tensor().empty()) {
    options.tensor = load.tensor();
  } else if (names_its_tensor(load)) {
    options.tensor = trimmed(load.name());
  }
  return options;
}

[[nodiscard]] inline v1::Reply error_reply(const Error& error) {
  v1::Reply reply;
  *reply.mutable_error() = to_proto(error);
  return reply;
}

}  // namespace shardex::detail
