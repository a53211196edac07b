#pragma once

namespace shardex {

/// What crosses ranks in a read, once the index is in place.
enum class Traffic {
  none,
  counts,    ///< How many elements each rank selected, and no data.
  selected,  ///< Counts or positions, then each selected element at most once for each replica.
};

}  // namespace shardex
