#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "dist/src/io/checkpoint/partition.h"
#include "dist/src/io/files/archive.h"
#include "dist/src/io/files/permissions.h"
#include "dist/src/io/files/safetensors.h"
#include "shardex/checkpoint.h"

/// Where each byte of each tensor lies, in any kind of checkpoint, be it read or about to be
/// written.
namespace shardex::detail {

inline constexpr std::string_view manifest_name = "shardex-manifest.json";
inline constexpr std::string_view index_name = "model.safetensors.index.json";
inline constexpr std::string_view model_name = "model.safetensors";
inline constexpr std::string_view config_name = "config.json";
inline constexpr std::string_view dcp_name = ".metadata";
inline constexpr std::string_view distcp_suffix = ".distcp";
/// In the metadata of an index that a merge wrote.
inline constexpr std::string_view merged_key = "merged_by";
inline constexpr std::string_view carried_key = "carried";

/// Integers of a model's configuration, by name.
using Settings = std::map<std::string, std::int64_t>;

/// Where one piece of a tensor lies.
struct PieceInFile {
  int file = 0;
  std::uint32_t checksum = 0;
  std::int64_t offset = 0;
};

/// A box of a tensor that a file encloses: all of it in an archive, and one rank's part in DCP.
struct StoredChunk {
  Box box;
  int file = 0;
  /// All the bytes that it depends on.
  Enclosed stretch = {};
  /// Null in a DCP that is read, where `open_chunk` finds it for the ranks that need it.
  std::shared_ptr<const EnclosedArray> array = {};
};

/// An upper bound on the memory that one takes, in a catalog and in the work on it.
inline constexpr std::int64_t chunk_table_bytes = 320;

struct StoredTensor : Head {
  /// In one piece, in a file.
  StoredTensor(const Head& head, int file, std::int64_t offset = 0);
  /// With piece `n` in file `n`.
  StoredTensor(const Head& head, Partition partition, int pieces);
  /// In chunks that hold each element once.
  StoredTensor(const Head& head, std::vector<StoredChunk> chunks);

  Partition partition;
  /// One for each piece, unless it is in chunks.
  std::vector<PieceInFile> places;
  std::vector<StoredChunk> chunks;
  bool column_major = false;
  bool big_endian = false;

  /// What a piece's file calls its part, if it has one.
  [[nodiscard]] std::optional<Head> piece_head(int piece) const;
  /// Nothing if the tensor is absent from that piece.
  [[nodiscard]] std::optional<StoredArray> piece(int piece) const;
};

struct Catalog {
  using Kind = CheckpointInfo::Kind;
  struct Member {
    /// Within the folder.
    std::string name;
    std::int64_t bytes = 0;
    /// Of a file that is read: where it is, and its File::version when the header was read.
    std::string path = {};
    FileVersion version = {};
    /// That of the index or the manifest which names it, if one does.
    std::string folder = {};
  };

  Kind kind = Kind::safetensors;
  /// As the user gave it.
  std::string path;
  std::vector<Member> files = {};
  /// In the order of their names.
  std::vector<StoredTensor> tensors = {};
  Metadata metadata = {};
  Settings settings = {};
  /// CheckpointInfo::skipped.
  std::vector<std::string> skipped = {};
  /// The CRC-32 of each companion that Shardex put into the folder, by name.
  Settings carried = {};
  /// The index, the manifest or the .metadata that was read.
  std::optional<Member> list = {};
  /// Whether Shardex wrote that index or .metadata.
  bool is_merged = false;
  /// For one file of a split folder, read alone: what the manifest says, and which piece it is.
  std::shared_ptr<const Catalog> whole = {};
  int piece = 0;

  [[nodiscard]] bool has_manifest() const { return kind == Kind::split || whole; }
  /// In a manifest, or in the zip archives that its tensors lie in.
  [[nodiscard]] bool has_checksums() const;
};

/// Reads and checks the headers of a file, a folder, an index or a manifest. `named` is
/// LoadOptions::dtype, for a .npy file.
[[nodiscard]] Catalog open_catalog(const std::string& path, std::optional<DType> named = {},
                                   Budget budget = {});

/// Drops the tensors whose names lack the prefix, and the prefix from the names of the others.
void keep_prefixed(Catalog& catalog, const std::string& prefix);

/// An upper bound on the memory that a tensor takes in a catalog, and in the work on it.
[[nodiscard]] std::int64_t table_bytes(std::string_view name, std::int64_t segments,
                                       std::int64_t pieces);

/// The file that lists the others in a folder that Shardex writes.
[[nodiscard]] std::string_view list_name(Catalog::Kind kind);
/// Whether CheckpointOptions::format asks for DCP. Throws if it is unknown, or does not fit `path`.
[[nodiscard]] bool asks_for_dcp(std::string_view operation, const std::string& format,
                                const std::string& path);
/// A split folder without tensors.
[[nodiscard]] Catalog split_catalog(const std::string& folder, int pieces);
[[nodiscard]] bool is_piece_name(const std::string& name);
[[nodiscard]] bool is_distcp_name(const std::string& name);
/// The path, or else where its links lead, if that has the name of a piece.
[[nodiscard]] std::optional<std::string> piece_behind(const std::string& path);
/// Whether a file of that name holds tensors in a Hugging Face folder.
[[nodiscard]] bool is_model_name(const std::string& name);
/// Null if there is none.
[[nodiscard]] const StoredTensor* find_tensor(const Catalog& catalog, const std::string& name);
/// Those who may read the files of a catalog that was opened.
[[nodiscard]] Readers readers_of(const Catalog& catalog);
/// Sets the offsets and the sizes of files that are to be written, and returns the headers of
/// those in safetensors.
[[nodiscard]] std::vector<std::string> lay_out(Catalog& catalog);

[[nodiscard]] TensorInfo info_of(const Catalog& catalog, const StoredTensor& tensor);
[[nodiscard]] CheckpointInfo info_of(const Catalog& catalog);

/// Makes the ranks compare what they have found, since nodes may differ under one path.
void agree_on(const World& world, const Catalog& catalog);

}  // namespace shardex::detail
