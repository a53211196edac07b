#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "mesh/src/geometry.h"
#include "shardex/tensor.h"

/// Tensors on their way to or from a client, which pass through rank 0 a chunk at a time.
namespace shardex::detail {

/// How both ends cut the elements.
[[nodiscard]] Chunks chunks_for_transfer(const Shape& shape, DType dtype);

/// It reads the tensor's own memory until that is about to change, and a copy from then on.
class Download {
 public:
  Download(const World& world, const Operand& x);

  [[nodiscard]] bool finished() const { return next_ == chunks_.count(); }
  /// Gathers the next chunk in `data`, which only rank 0 passes. Part of a collective call, and
  /// nothing fails after its last agreement.
  void read(std::string* data);
  /// Call it before `written` changes. Without memory for a copy it is the download that fails,
  /// at its next read, and not the write. Local, and each rank decides for itself.
  void protect_from(const Array& written);

 private:
  World world_;
  std::optional<Tensor> source_;  // None once it is lost.
  Chunks chunks_;
  std::int64_t next_ = 0;
};

/// Its memory is taken at the start, and has no name until it is full.
class Upload {
 public:
  /// Without a layout, the result is a local array. Part of a collective call.
  Upload(const World& world, const Spec& spec);

  [[nodiscard]] bool is_full() const { return next_ == chunks_.count(); }
  /// Stores the next chunk, which only rank 0 passes. Part of a collective call.
  void write(std::string* data);
  [[nodiscard]] Operand value() const;

 private:
  Tensor tensor_;
  bool is_local_;
  Chunks chunks_;
  std::int64_t next_ = 0;
};

}  // namespace shardex::detail
