#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "ops/src/array/fault.h"
#include "ops/src/array/pending.h"
#include "shardex/array.h"
#include "shardex/placement.h"

namespace shardex::detail {

/// The first four give bools. The bit operations take bools (logically) and integers. `add` is
/// NumPy's: integers wrap, bools are or-ed, and short floats round after every addition. So are the
/// rest, of which `subtract` takes no bools, and `divide` only floats and complex numbers.
enum class BinaryOp {
  equal,
  not_equal,
  less,
  less_equal,
  bit_and,
  bit_or,
  bit_xor,
  add,
  subtract,
  multiply,
  divide
};

/// A sequence of rows of an array. The first `axes` axes (none or more) are numbered in row-major
/// order, and a row is what the other axes hold at one such number.
struct Rows {
  Array array;
  int axes = 1;
  /// Row j is at `positions[j]`, in range, from a contiguous 1-D int64 array on the same device.
  /// Without positions it is at `first + j`.
  std::optional<Array> positions = {};
  std::int64_t first = 0;
  /// For copies alone: each position stands for as many rows as this list has, those at
  /// `positions[i] * pitch + inner[k]`.
  std::optional<Array> inner = {};
  std::int64_t pitch = 0;
  /// For the target of a scatter alone: a position one past the last row is skipped.
  bool padded = false;

  /// With positions.
  [[nodiscard]] std::int64_t count() const {
    return positions->size() * (inner ? inner->size() : 1);
  }
};

/// All rows of the side that has positions, of which `to` repeats none; if neither has, all of an
/// array into one of the same shape.
struct RowCopy {
  Rows from;
  Rows to;
};

/// `length` consecutive rows, and where they start in the source and the destination.
struct RowRun {
  std::int64_t from;
  std::int64_t to;
  std::int64_t length;
};

/// Runs on a device, of which none is empty. Their rows are numbered in order. For each run: where
/// it ends, and what to add to such a number for the row in the source and in the destination.
struct RunTable {
  RunTable(std::span<const RowRun> runs, const Device& device);
  [[nodiscard]] RunTable reversed() const;

  std::int64_t rows = 0;
  Array ends;
  Array from;
  Array to;
};

/// How rows that lie one source after another are interleaved.
struct Interleaving {
  /// The source of each interleaved row: contiguous, and uint8 or int32.
  Array sources;
  Shape counts;  ///< The rows of each source.
  Array order;   ///< The backend's own record.
};

/// Which entries `Backend::mark_repeats` compares: those of one cell, or those of all others.
struct RepeatSearch {
  std::int64_t cells;
  std::int64_t rows;  ///< No cell has more.
  std::int64_t cell;
  bool inside;
  bool keep_last;
};

/// Entries that are sorted by cell, and `capacity` slots for each cell that they are dealt into.
struct Slots {
  template <class Visit>
  void visit_pointers(Visit visit) const {
    for (const void* pointer : std::initializer_list<const void*>{
             located, sorted, order, starts, positions, numbers, slot_of, fault, holders}) {
      visit(pointer);
    }
  }

  std::int64_t entries;
  std::int64_t cells;
  std::int64_t capacity;
  const std::int64_t* located;  ///< The position of each entry.
  const std::int64_t* sorted;   ///< From `sort` of their cells.
  const std::int64_t* order;
  const std::int64_t* starts;   ///< From `count_below`.
  std::int64_t* positions;      ///< For each slot; -1 if it is unused.
  std::int64_t* numbers;        ///< For each slot, its entry; 0 if it is unused.
  std::int64_t* slot_of;        ///< For each entry; some slot, if it did not fit.
  Fault* fault;                 ///< Notes a cell with more entries than slots.
  const std::int64_t* holders;  ///< For that note: the rank that holds each cell.
};

/// A counted mask, ready for `compact` and `expand`.
struct CountedMask {
  Array mask;
  std::int64_t count = 0;
  Array tiles;  ///< The backend's own record of where each part of the mask starts in the output.
};

/// The same while it is being counted.
struct MaskCount {
  Array mask;
  Pending count;
  Array tiles;

  [[nodiscard]] CountedMask get() const { return {mask, count.get(), tiles}; }
};

/// The memory and kernels of one device.
///
/// Callers have checked shapes, dtypes and ranges. Arrays are on this device, may be empty or 0-D,
/// and unless called contiguous have any strides: zero on inputs, negative anywhere. They are
/// aligned to their element, or to its half if complex. Outputs overlap no input unless stated.
/// Any non-zero byte is a true bool. Only calls that say so wait for the device, and only those
/// that say so allocate, which lets a write prepare everything before it touches its target.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  static Backend& of(const Device& device) { return *device.backend_; }
  static Backend& of(const Array& array) { return of(array.device()); }

  [[nodiscard]] virtual DeviceKind kind() const = 0;
  [[nodiscard]] virtual int ordinal() const { return 0; }
  [[nodiscard]] virtual void* stream() const { return nullptr; }

  // Memory.

  /// Aligned to 64 bytes; may be dropped while queued work still uses it. Throws a memory Error.
  [[nodiscard]] virtual std::shared_ptr<void> allocate(std::size_t bytes) = 0;
  /// Host memory that `upload` and `download` are fast on.
  [[nodiscard]] virtual std::shared_ptr<void> allocate_host(std::size_t bytes) = 0;
  virtual void release_memory() = 0;
  /// `host` may be reused on return. Waits only if the device is megabytes behind.
  virtual void upload(const void* host, void* device, std::size_t bytes) = 0;
  /// Waits.
  virtual void download(const void* device, void* host, std::size_t bytes) = 0;
  /// Fetches one int64 without a wait. `arrived` gets it by the end of the next wait, in the order
  /// of these calls, and on the host at once. It must neither throw nor use the device.
  virtual void download_later(const void* device,
                              const std::function<void(std::int64_t)>& arrived) {
    arrived(*static_cast<const std::int64_t*>(device));
  }
  /// Waits.
  virtual void synchronize() = 0;
  /// Whether work is being recorded into a graph rather than run. Then nothing may wait.
  [[nodiscard]] virtual bool capturing() const { return false; }

  /// Called again and again during every wait, with the seconds waited, and may throw to end it.
  /// It lets a transport whose peer has failed turn an endless wait into an error.
  std::function<void(double)> watchdog;
  /// A `Fault` in this device's memory: see `watched_record`.
  std::weak_ptr<void> fault_record;

  // Element by element. All arrays of a call have one shape.

  virtual void copy(const Array& from, const Array& to) = 0;
  /// `element` is one element in host memory.
  virtual void fill(const void* element, const Array& to) = 0;
  /// `to[j] = start + j * step`, for a contiguous 1-D int64 array.
  virtual void iota(std::int64_t start, std::int64_t step, const Array& to) = 0;
  /// NumPy's `astype`, between two different dtypes. `to` is contiguous. Unless `warnings` is null,
  /// the `cast_warnings` of all elements are or-ed into that word, in this device's memory.
  virtual void cast(const Array& from, const Array& to, std::int64_t* warnings) = 0;
  /// The same without warnings, for a part of an output of `output_bytes`, as in `copy_all`.
  virtual void cast_part(const Array& from, const Array& to, std::int64_t /*output_bytes*/) {
    cast(from, to, nullptr);
  }
  /// `a` and `b` have one dtype. `to` may be exactly `a`.
  virtual void binary(BinaryOp op, const Array& a, const Array& b, const Array& to) = 0;
  /// `to[i] = op(terms[0, i], terms[1, i], ...)`, from the left, as NumPy's add, multiply, maximum
  /// and minimum. avg, for floats and complex only, is the sum (in float32 for short floats) over
  /// the number of terms; where all terms have the same bits it is that term. Both arrays are
  /// contiguous, and `to` may be exactly `terms[0]`.
  virtual void fold(ReduceOp op, const Array& terms, const Array& to) = 0;
  /// `to = mask ? a : b`, where `to` is contiguous.
  virtual void choose(const Array& mask, const Array& a, const Array& b, const Array& to) = 0;
  /// The sum, maximum or minimum of each row of `from` past its first `axes` axes. A row is not
  /// empty. `to` is contiguous, and for a sum has the `summed_dtype`. Allocates.
  virtual void reduce(ReduceOp op, const Array& from, int axes, const Array& to) = 0;

  /// A hash of the elements' bytes in row-major order, into 8 bytes of this device's memory. It is
  /// the same on every device and for any strides: see `kernels/hash.h`. `array` is not empty.
  virtual void hash(const Array& array, std::uint64_t* to) = 0;

  // Masks. A mask has at least one axis, and covers the leading axes of the data.

  /// Allocates. The tiles fit any copy of the mask too.
  [[nodiscard]] virtual MaskCount start_count(const Array& mask) = 0;
  /// Allocates and waits.
  [[nodiscard]] CountedMask count(const Array& mask) { return start_count(mask).get(); }
  /// The coordinates along `axis` of the true elements, plus `first`, into contiguous 1-D int64
  /// `to`. Allocates.
  virtual void coordinates(const CountedMask& mask, int axis, std::int64_t first,
                           const Array& to) = 0;
  /// The count of each row of `mask` past its first `axes` axes, into contiguous 1-D int64 `to`.
  virtual void count_rows(const Array& mask, int axes, const Array& to) = 0;
  /// `to = from[mask]`.
  virtual void compact(const Array& from, const CountedMask& mask, const Array& to) = 0;
  /// `to[mask] = from`.
  virtual void expand(const Array& from, const CountedMask& mask, const Array& to) = 0;
  /// `to[mask] = row`, where `row` has the shape of the axes that the mask does not cover.
  virtual void fill_where(const Array& row, const Array& mask, const Array& to) = 0;

  // Rows. Both sides of a call have rows of one shape, and unless stated of one dtype.

  /// Copies `count` rows. No position of `to` is repeated.
  virtual void copy_rows(const Rows& from, const Rows& to, std::int64_t count) = 0;
  /// Makes copies of which none is empty or writes what another touches, in any order. They are a
  /// part of an output of `output_bytes`, which tells whether it can stay in a cache.
  virtual void copy_all(std::span<const RowCopy> copies, std::int64_t output_bytes) = 0;
  /// The bytes of scratch memory that `scatter_rows` needs for `count` rows or fewer.
  [[nodiscard]] virtual std::int64_t scatter_scratch(std::int64_t count, bool add) = 0;
  /// Stores `count` rows, or adds them, as if one after another: `to` has positions, which may be
  /// repeated. `scratch` is a contiguous uint8 array.
  virtual void scatter_rows(const Rows& from, const Rows& to, std::int64_t count, bool add,
                            const Array& scratch) = 0;
  /// Adds `count` rows, fewer than 2^31 on a GPU, in order and in a wider dtype than that of `to`.
  /// If `from` has the dtype that the two promote to, each sum is made in that and cast back, as in
  /// `np.add.at`, with `warnings` as for `cast`. If both have one short float, all terms of an
  /// element add up in float32, which is cast once; on the host the positions of `to` must then
  /// ascend. `scratch` is as for a sum by `scatter_rows`.
  virtual void add_widened(const Rows& from, const Rows& to, std::int64_t count,
                           const Array& scratch, std::int64_t* warnings) = 0;
  /// Copies runs along the first axis, of which none overlaps another in `to`.
  virtual void copy_runs(const Array& from, const Array& to, const RunTable& runs) = 0;

  // Positions. An `index` has any integer dtype; other arrays are contiguous, 1-D and int64.

  /// The row-major number of the first element outside `[-length, length)`, or else one of these
  /// two. Allocates.
  [[nodiscard]] virtual Pending find_outside(const Array& index, std::int64_t length) = 0;
  static constexpr std::int64_t none_negative = -1;
  static constexpr std::int64_t maybe_negative = -2;
  /// Makes 0 of numbers outside `[0, bound)`, which a failed transfer may have left. On the host
  /// that throws before anything reads them.
  virtual void confine(const Array& /*numbers*/, std::int64_t /*bound*/) {}
  /// Adds one axis to flat positions within the cells of a grid. `edges` ascends from 0 to the
  /// length of the axis, cutting it into `n` intervals, some maybe empty. With `p` the element
  /// number `first + j` of `index` (plus the length if negative) and `q` its interval:
  ///
  ///     positions[j] = positions[j] * (edges[q + 1] - edges[q]) + p - edges[q]
  ///     cells[j] = cells[j] * n + q
  ///
  /// For the `leading` axis the old values count as 0 and are not read. `cells` may be null.
  /// A GPU may do this before the index is checked: a cell is in range whatever the element is.
  /// With the `order` of a segmented axis, `p` is first turned into its `stored_position`.
  /// Up to `few_edges` edges may be on the host.
  virtual void locate(const Array& index, std::int64_t first, const Array& edges, bool leading,
                      const Array& positions, const Array* cells, const Array* order) = 0;
  static constexpr int few_edges = 17;
  /// A stable sort of keys in `[0, bound)`: `sorted[j] = keys[order[j]]`. `scratch` is a contiguous
  /// uint8 array, aligned for int64, of `sort_scratch` bytes.
  virtual void sort_in(const Array& scratch, const Array& keys, std::int64_t bound,
                       const Array& sorted, const Array& order) = 0;
  [[nodiscard]] virtual std::int64_t sort_scratch(std::int64_t count, std::int64_t bound) = 0;
  /// Allocates.
  void sort(const Array& keys, std::int64_t bound, const Array& sorted, const Array& order) {
    sort_in(Array::empty({sort_scratch(keys.size(), bound)}, DType::uint8, keys.device()), keys,
            bound, sorted, order);
  }
  /// `to[k]` is the number of elements of `sorted` that are less than `k`.
  virtual void count_below(const Array& sorted, const Array& to) = 0;

  // Routing.

  /// Of the entries that have one cell and position, the first or the last is kept. Each other gets
  /// the number of that one as its position, and the cell `search.cells`. Allocates.
  virtual void mark_repeats(const Array& positions, const Array& cells,
                            const RepeatSearch& search) = 0;
  /// For sources in `[0, count)`. Allocates and waits.
  [[nodiscard]] virtual Interleaving interleaving(const Array& sources, std::int64_t count) = 0;
  /// Interleaves the rows along the first axis, or `backwards` groups them by source.
  virtual void interleave(const Array& from, const Interleaving& order, const Array& to,
                          bool backwards) = 0;
  /// Makes a `Fault` of some element outside `[-length, length)`, and otherwise leaves it.
  virtual void note_outside(const Array& index, std::int64_t axis, std::int64_t length,
                            const Array& fault) = 0;
  virtual void fill_slots(const Slots& slots) = 0;
  /// Makes `padding` of positions outside `[0, rows)`, and of all if any rank has a fault. The
  /// first of `faults`, which are overwritten, goes to `record` unless that holds one.
  virtual void admit_slots(const Array& faults, const Array& record, const Array& positions,
                           std::int64_t rows, std::int64_t padding) = 0;
};

/// The one backend of the host. It is never destroyed, so arrays may be static.
[[nodiscard]] const std::shared_ptr<Backend>& cpu_backend();
/// Limits the threads of the host's kernels. The default is the cores that this process may run
/// on; OMP_NUM_THREADS overrides both.
void set_cpu_threads(int threads);
[[nodiscard]] int cpu_threads();

/// The build links the CUDA backend or its stub. Throws a device Error that names the cause.
[[nodiscard]] std::shared_ptr<Backend> make_cuda_backend(int ordinal, std::optional<void*> stream);
[[nodiscard]] int cuda_device_count();
/// The same 16 bytes in every process that uses this GPU, whatever its ordinal there.
[[nodiscard]] std::string cuda_device_id(int ordinal);

}  // namespace shardex::detail
