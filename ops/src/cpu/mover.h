#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "ops/src/cpu/flat.h"

namespace shardex::detail::cpu {

/// The last axes of two arrays, put in the order that is quickest to write. What is dense in both
/// becomes one unit, so most rows are a single unit.
struct Units {
  Units(const Array& from, const Array& to, int axes);
  /// From a walk over elements of `size` bytes.
  Units(const Walk<2>& elements, std::int64_t size);

  Walk<2> walk;         ///< Over the units, in bytes.
  Offsets<2> origin{};  ///< The first unit, in bytes from the first element.
  std::int64_t unit;    ///< In bytes.
};

/// Copies or adds rows between two arrays, in the loop order that suits their strides.
class RowMover {
 public:
  /// For about `count` rows, which are what is past the first `from_axes` and `to_axes` axes, and
  /// are not empty. By default their bytes decide the stores.
  RowMover(const Array& from, int from_axes, const Array& to, int to_axes, std::int64_t count,
           bool add = false, std::optional<Stores> stores = {});

  [[nodiscard]] const Flat& from() const { return from_; }
  [[nodiscard]] const Flat& to() const { return to_; }
  [[nodiscard]] std::int64_t row_bytes() const { return row_.walk.size * row_.unit; }
  /// Whether a row is dense on both sides and as wide as some element.
  [[nodiscard]] bool rows_are_words() const {
    return row_.walk.size == 1 && is_word(row_.unit) && row_.origin[1] == 0;
  }

  /// A thread's work: a part of the rows, and of each of those some units.
  struct Share {
    ThreadPart rows;
    Range units;
  };

  /// Calls `body(Share)` on as many threads as the rows are worth. Only `body` may call `move`.
  template <class Body>
  void share(const Body& body) const {
    share_rows([&](ThreadPart part, Range /*units*/) { body(share_of(part)); });
  }
  /// The same where threads cannot share a row: `body(ThreadPart, units)` gets all of its units.
  template <class Body>
  void share_rows(const Body& body) const {
    // A row costs more than its bytes: it has a position, and seldom fills its cache lines.
    parallel(parts_for(count_ * (row_bytes() + 8)), [&](ThreadPart part) {
      body(part, Range{0, row_.walk.size});
      finish(stores_);
    });
  }

  /// Moves some units of `count` rows. Where rows of `to` repeat, they are written in order.
  void move(const Side& from, const Side& to, std::int64_t count, Range units) const;

 private:
  [[nodiscard]] Share share_of(ThreadPart part) const;
  void move_along(const Side& from, const Side& to, std::int64_t count, Range units) const;
  void move_across(const Side& from, const Side& to, std::int64_t count, Range units) const;

  Units row_;
  Flat from_;
  Flat to_;
  std::int64_t count_;
  bool add_;
  Stores stores_;
  MoveLoop any_;   ///< For any sides.
  MoveLoop line_;  ///< For the innermost axis of a row.
  /// On how many sides neighbouring rows are closer than the neighbouring units of one.
  int interleaved_ = 0;
};

}  // namespace shardex::detail::cpu
