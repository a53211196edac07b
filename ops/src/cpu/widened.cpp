// Sums in a wider dtype than their target's.

#include <atomic>

#include "mesh/src/geometry.h"
#include "ops/src/cpu/cpu_backend.h"
#include "ops/src/cpu/flat.h"

namespace shardex::detail::cpu {
namespace {

std::int64_t position_of(const Rows& rows, std::int64_t j) {
  return rows.positions ? numbers_of(*rows.positions)[j] : rows.first + j;
}

// For rows that are too short for vectors: a batch of rows at a time, column by column.
int add_short_rows(const Rows& from, const Rows& to, Range rows) {
  const int from_size = item_size(from.array.dtype());
  const int to_size = item_size(to.array.dtype());
  const Flat source(from.array, from.axes, from_size);
  const Flat target(to.array, to.axes, to_size);
  const Walk<2> row = trailing_walk(to.array.ndim() - to.axes, from.array, to.array);
  const PromotedLoop loop = promoted_loop(from.array.dtype(), to.array.dtype());
  std::int64_t from_scratch[batch_rows];
  std::int64_t to_scratch[batch_rows];
  int warnings = 0;
  for_each_block(rows, batch_rows, [&](std::int64_t first, std::int64_t length) {
    const Side terms = side_of(from, source, first, length, from_scratch);
    const Side sums = side_of(to, target, first, length, to_scratch);
    for (std::int64_t column = 0; column < row.size; ++column) {
      const Offsets<2> at = row.offsets(column);
      warnings |= loop(terms.shifted(at[0] * from_size), sums.shifted(at[1] * to_size), length);
    }
  });
  return warnings;
}

// Works on blocks of a row, with the loops that cast and add.
class BlockAdder {
 public:
  BlockAdder(const Rows& from, const Rows& to, std::int64_t row)
      : from_(from),
        to_(to),
        source_(from.array),
        target_(to.array),
        row_(row),
        is_promoted_(from.array.dtype() != to.array.dtype()),
        wide_(is_promoted_ ? from.array.dtype() : DType::float32),
        widen_(cast_loop(to.array.dtype(), wide_)),
        narrow_(cast_loop(wide_, to.array.dtype())),
        add_wide_(binary_loop(BinaryOp::add, wide_)),
        add_narrow_(binary_loop(BinaryOp::add, to.array.dtype())) {}

  // Adds these columns of `rows`, and returns their warnings. Terms that are rounded together go
  // with the first of them.
  [[nodiscard]] int add(Range rows, std::int64_t count, Range columns) const {
    const auto joins_previous = [&](std::int64_t j) {
      return !is_promoted_ && j > 0 && j < count && position_of(to_, j - 1) == position_of(to_, j);
    };
    int warnings = 0;
    for (std::int64_t j = rows.begin; j < rows.end; ++j) {
      if (joins_previous(j)) continue;
      Range terms{j, j + 1};
      while (joins_previous(terms.end)) ++terms.end;
      for_each_block(columns, Buffer::size / item_size(wide_),
                     [&](std::int64_t first, std::int64_t length) {
                       warnings |= add_block(terms, first, length);
                     });
    }
    return warnings;
  }

 private:
  [[nodiscard]] int add_block(Range terms, std::int64_t first, std::int64_t length) const {
    Buffer stored;
    Buffer given;
    const auto term = [&](std::int64_t j) {
      return source_.read(position_of(from_, j) * row_ + first, length, given);
    };
    const std::int64_t start = position_of(to_, terms.begin) * row_ + first;
    const std::byte* old = target_.read(start, length, stored);
    std::byte* in_place = target_.dense(start, length);
    std::byte* result = in_place != nullptr ? in_place : stored.data;
    int warnings = 0;
    if (!is_promoted_ && terms.size() == 1) {
      add_narrow_(old, term(terms.begin), result, length);
    } else {
      Buffer sum;
      Buffer widened;
      widen_(old, sum.data, length);
      for (std::int64_t j = terms.begin; j < terms.end; ++j) {
        if (!is_promoted_) widen_(term(j), widened.data, length);
        add_wide_(sum.data, is_promoted_ ? term(j) : widened.data, sum.data, length);
      }
      warnings = narrow_(sum.data, result, length);
    }
    if (in_place == nullptr) target_.write(start, length, stored);
    return warnings;
  }

  const Rows& from_;
  const Rows& to_;
  Flat source_;
  Flat target_;
  std::int64_t row_;
  bool is_promoted_;
  DType wide_;
  CastLoop widen_;
  CastLoop narrow_;
  BinaryLoop add_wide_;
  BinaryLoop add_narrow_;
};

}  // namespace

void CpuBackend::add_widened(const Rows& from, const Rows& to, std::int64_t count,
                             const Array& /*scratch*/, std::int64_t* warnings) {
  if (count == 0 || to.array.size() == 0) return;
  const std::int64_t row = product(tail(to.array.shape(), to.axes));
  const bool is_promoted = from.array.dtype() != to.array.dtype();
  const auto note = [&](int found) {
    if (warnings != nullptr && is_promoted) std::atomic_ref(*warnings) |= found;
  };
  for_each_unpadded(to, count, [&](Range rows) {
    if (is_promoted && row < 16) return note(add_short_rows(from, to, rows));
    const BlockAdder adder(from, to, row);
    parallel(parts_for(rows.size() * row * item_size(from.array.dtype())), [&](ThreadPart part) {
      // Threads can share out rows only where their positions ascend.
      constexpr std::int64_t grain = 64;
      const Range own = part.of(rows.size());
      note(is_promoted || row >= 4 * grain * part.count
               ? adder.add(rows, count, part.of(row, grain))
               : adder.add({rows.begin + own.begin, rows.begin + own.end}, count, {0, row}));
    });
  });
}

}  // namespace shardex::detail::cpu
