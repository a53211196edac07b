#pragma once

#include "dist/src/tensor/prepared.h"
#include "shardex/transfer.h"

/// Reads in which each rank names its own box, as copies from views to meshes of one rank.
namespace shardex::detail {

/// Throws unless `x` with these edges has a value everywhere in `box`. Local.
void check_box(const Tensor& x, const Box& box, const Edges& edges);

/// Adds this rank's part in the reads of all ranks. A part of a collective call.
void add_box_reads(PreparedCopies& prepared, const Tensor& x, const Box& box, const Array& to,
                   const Edges& edges);

}  // namespace shardex::detail
