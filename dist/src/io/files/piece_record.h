#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "shardex/layout.h"

namespace shardex::detail {

/// What a file of a `{rank}` save says of the tensor that it has a piece of. It is a comment in a
/// .npy header and metadata in safetensors, so other programs read the piece as ever.
struct PieceRecord {
  /// A hash of the contents of all the pieces.
  std::uint64_t save = 0;
  /// The shape of the piece.
  std::string shape = {};
  /// The part of the tensor that the piece is. Empty for a local array, which has no layout.
  std::string part = {};
  /// For messages: "S0,R on 2x2".
  std::string layout = {};

  /// The record of the piece that `rank` holds. The caller sets `save`.
  [[nodiscard]] static PieceRecord of(const Layout& layout, int rank);
  [[nodiscard]] static std::optional<PieceRecord> parse(const std::string& text);
  /// One line of ASCII, whose length does not depend on `save`.
  [[nodiscard]] std::string text() const;
};

/// The key of a tensor's record in the metadata of its file.
[[nodiscard]] std::string record_key(const std::string& tensor);

}  // namespace shardex::detail
