#pragma once

#include <optional>
#include <vector>

#include "shardex/layout.h"

/// Which elements of a stored tensor lie in which piece.
namespace shardex::detail {

inline constexpr int most_pieces = 1 << 16;
inline constexpr int most_segments = 1024;

/// How to cut a tensor, for any number of pieces. Without an axis it is replicated.
struct Cut {
  /// A stretch of an axis that is cut on its own.
  struct Segment {
    std::int64_t length = 0;
    /// It consists of this many equal blocks, which stay whole.
    std::optional<std::int64_t> heads = {};
    /// The heads form this many groups, which stay whole: 32 heads in 8 groups give each of 4
    /// pieces 2 groups. If the pieces are a multiple of the groups, each group is cut by heads:
    /// with 16 pieces, into halves.
    std::optional<std::int64_t> groups = {};
    /// Copies heads if there are more pieces than heads. With 8 heads and 16 pieces, pieces 0 and 1
    /// both get head 0, pieces 2 and 3 get head 1, and so on.
    bool repeat = false;
  };

  std::optional<int> axis = {};
  std::vector<Segment> segments = {};
  /// Zeros at the end make all pieces equally long, and that length a multiple of this.
  std::optional<std::int64_t> pad = {};
  /// For scales: each entry stands for a block of this many entries of a weight. The heads are the
  /// weight's, and the cut must be where the weight's is.
  std::optional<std::int64_t> block = {};
};

/// Throws if `cut` does not fit `shape`.
void check_cut(const Cut& cut, const Shape& shape);

/// What one piece has of a box of the tensor.
struct Share {
  struct Block {
    Box in_tensor;
    Box in_piece;
  };

  int piece = 0;
  /// The smallest box of the piece that holds the blocks.
  Box hull;
  std::vector<Block> blocks;
};

/// A layout for each segment, or a segmented one for all, whose ranks number the pieces. Segments
/// need layouts of their own where some repeat their heads, and others do not.
class Partition {
 public:
  Partition(const Shape& shape, const Cut& cut, int pieces);
  /// As it was stored. Throws unless the layouts fit the rest.
  Partition(const Shape& shape, Cut cut, int pieces, std::vector<Layout> layouts);

  [[nodiscard]] const Cut& cut() const { return cut_; }
  [[nodiscard]] const std::vector<Layout>& layouts() const { return layouts_; }
  /// The one layout that says the same, if there is any.
  [[nodiscard]] std::optional<Layout> joined() const;
  /// With padding.
  [[nodiscard]] const Shape& shape() const { return shape_; }
  /// Nothing if the tensor is absent from that piece.
  [[nodiscard]] std::optional<Shape> piece_shape(int piece) const;

  /// Where to read `box` from: each element once.
  [[nodiscard]] std::vector<Share> sources(const Box& box) const { return shares(box, false); }
  /// Where to write it: every replica.
  [[nodiscard]] std::vector<Share> targets(const Box& box) const { return shares(box, true); }

 private:
  [[nodiscard]] std::vector<Share> shares(const Box& box, bool writing) const;
  [[nodiscard]] Box in_piece(std::size_t segment, int piece, const Box& box) const;

  Cut cut_;
  int pieces_;
  std::vector<Layout> layouts_;
  Shape shape_;
};

}  // namespace shardex::detail
