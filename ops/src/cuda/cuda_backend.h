#pragma once

#include <algorithm>
#include <map>
#include <mutex>
#include <vector>

#include "ops/src/array/backend.h"
#include "ops/src/array/streams.h"
#include "ops/src/cuda/relay.h"
#include "ops/src/cuda/releases.h"
#include "ops/src/cuda/rows.h"
#include "ops/src/cuda/runtime.h"
#include "ops/src/cuda/steps.h"

namespace shardex::detail::cuda {

/// Threads in every block.
inline constexpr int block_threads = 256;
/// Items that a thread loads before it stores the first, to keep enough reads in flight.
inline constexpr int batch = 4;
/// What a block moves in one batch.
inline constexpr unsigned batch_words = batch * block_threads;

template <class T>
[[nodiscard]] T* data_of(const Array& array) {
  return static_cast<T*>(array.data());
}

struct Sorted;

/// One stream of one GPU. Each group of kernels is in a .cu file of its own.
class CudaBackend final : public Backend, public std::enable_shared_from_this<CudaBackend> {
 public:
  CudaBackend(int ordinal, std::optional<void*> stream);
  ~CudaBackend() override;

  [[nodiscard]] DeviceKind kind() const override { return DeviceKind::cuda; }
  [[nodiscard]] int ordinal() const override { return ordinal_; }
  [[nodiscard]] void* stream() const override { return stream_; }

  std::shared_ptr<void> allocate(std::size_t bytes) override;
  std::shared_ptr<void> allocate_host(std::size_t bytes) override;
  void release_memory() override;
  void upload(const void* host, void* device, std::size_t bytes) override;
  void download(const void* device, void* host, std::size_t bytes) override;
  void download_later(const void* device,
                      const std::function<void(std::int64_t)>& arrived) override;
  void synchronize() override;
  [[nodiscard]] bool capturing() const override;
  /// `cuda_share` and `cuda_give_back`.
  void share(const void* data, cudaStream_t stream);
  void give_back(std::shared_ptr<void> memory, std::int64_t bytes) noexcept;

  void copy(const Array& from, const Array& to) override;
  void fill(const void* element, const Array& to) override;
  void iota(std::int64_t start, std::int64_t step, const Array& to) override;
  void cast(const Array& from, const Array& to, std::int64_t* warnings) override;
  void binary(BinaryOp op, const Array& a, const Array& b, const Array& to) override;
  void fold(ReduceOp op, const Array& terms, const Array& to) override;
  void choose(const Array& mask, const Array& a, const Array& b, const Array& to) override;
  void reduce(ReduceOp op, const Array& from, int axes, const Array& to) override;

  void hash(const Array& array, std::uint64_t* to) override;

  MaskCount start_count(const Array& mask) override;
  void coordinates(const CountedMask& mask, int axis, std::int64_t first, const Array& to) override;
  void count_rows(const Array& mask, int axes, const Array& to) override;
  void compact(const Array& from, const CountedMask& mask, const Array& to) override;
  void expand(const Array& from, const CountedMask& mask, const Array& to) override;
  void fill_where(const Array& row, const Array& mask, const Array& to) override;

  void copy_rows(const Rows& from, const Rows& to, std::int64_t count) override;
  void copy_all(std::span<const RowCopy> copies, std::int64_t output_bytes) override;
  std::int64_t scatter_scratch(std::int64_t count, bool add) override;
  void scatter_rows(const Rows& from, const Rows& to, std::int64_t count, bool add,
                    const Array& scratch) override;
  void add_widened(const Rows& from, const Rows& to, std::int64_t count, const Array& scratch,
                   std::int64_t* warnings) override;
  void copy_runs(const Array& from, const Array& to, const RunTable& runs) override;

  Pending find_outside(const Array& index, std::int64_t length) override;
  void confine(const Array& numbers, std::int64_t bound) override;
  void locate(const Array& index, std::int64_t first, const Array& edges, bool leading,
              const Array& positions, const Array* cells, const Array* order) override;
  void sort_in(const Array& scratch, const Array& keys, std::int64_t bound, const Array& sorted,
               const Array& order) override;
  std::int64_t sort_scratch(std::int64_t count, std::int64_t bound) override;
  void count_below(const Array& sorted, const Array& to) override;

  void mark_repeats(const Array& positions, const Array& cells,
                    const RepeatSearch& search) override;
  Interleaving interleaving(const Array& sources, std::int64_t count) override;
  void interleave(const Array& from, const Interleaving& order, const Array& to,
                  bool backwards) override;
  void note_outside(const Array& index, std::int64_t axis, std::int64_t length,
                    const Array& fault) override;
  void fill_slots(const Slots& slots) override;
  void admit_slots(const Array& faults, const Array& record, const Array& positions,
                   std::int64_t rows, std::int64_t padding) override;

 private:
  class JobList;

  struct Block {
    std::size_t bytes;
    bool shared = false;  ///< With another stream.
  };

  /// The stream, for work that a caller asked for: see `InCallersOrder`.
  [[nodiscard]] cudaStream_t queue() const;
  void order(cudaStream_t first, cudaStream_t second) const;

  /// Queues a kernel. Tests check each pointer that is a parameter of its own, or that a
  /// parameter's `visit_pointers` gives.
  template <class... Parameters, class... Arguments>
  void launch(void (*kernel)(Parameters...), dim3 grid, const Arguments&... arguments) {
    cudaLaunchConfig_t config{};
    config.gridDim = grid;
    config.blockDim = dim3(block_threads);
    config.stream = queue();
    const CurrentDevice current(ordinal_);
    check(cudaLaunchKernelEx(&config, kernel, arguments...), "a kernel launch");
  }
  /// The blocks of a kernel that strides over `items`.
  [[nodiscard]] unsigned blocks_for(std::int64_t items,
                                    std::int64_t per_block = block_threads) const {
    return static_cast<unsigned>(std::min(divide_up(items, per_block), max_blocks_));
  }
  [[nodiscard]] unsigned batched_blocks_for(std::int64_t items) const {
    return blocks_for(items, batch_words);
  }
  /// Enough to fill the GPU once.
  [[nodiscard]] unsigned resident_blocks() const { return static_cast<unsigned>(max_blocks_ / 4); }

  void destroy() noexcept;
  /// Throws during a capture, and otherwise frees what no work needs any more.
  void require_no_capture(const char* action);
  void drop(void* memory);
  void queue_copy(const void* from, void* to, std::size_t bytes, cudaMemcpyKind kind);
  /// Until the stream has passed `event`, or with none, all of its work.
  void wait(cudaEvent_t event);
  void copy_and_wait(const void* from, void* to, std::size_t bytes, cudaMemcpyKind kind);
  /// The least, without signs, of `count` numbers that the kernel of `send` writes to the host.
  [[nodiscard]] Pending least_of(std::size_t count, const std::function<void(std::int64_t*)>& send);
  void set_bytes(void* to, int value, std::size_t bytes);

  /// These give the copy as a job, or else queue it in a way that suits it better. `in_company`
  /// says that the job would share its launch.
  [[nodiscard]] std::optional<Job> job_or_copy(const Array& from, const Array& to, bool in_company);
  [[nodiscard]] std::optional<Job> job_or_move_rows(const RowSide& from, const RowSide& to,
                                                    std::int64_t count);
  void run(const Job& job);
  /// Queues the copy in tiles, if they suit it.
  [[nodiscard]] bool transpose(const Ends& ends, const Walk<2>& walk, int width);

  /// Copies between the selected rows of `sparse` and consecutive ones of `dense`. Without `tiles`,
  /// `dense` is one row that stands for all.
  void move_selected(const Array& sparse, const Array& mask, const Array* tiles, const Array& dense,
                     bool to_dense);
  /// One batch of `scatter_rows`.
  void store_rows(const RowSide& from, RowSide to, std::int64_t count, void* scratch);
  void add_rows(const RowSide& from, const RowSide& to, std::int64_t count,
                std::span<std::byte> scratch);
  [[nodiscard]] Sorted sort_rows(const RowSide& from, const RowWalk& from_rows, const RowSide& to,
                                 std::int64_t count, std::span<std::byte> scratch);
  template <class T, class Partial>
  void add_in_order(const RowSide& from, const RowSide& to, std::int64_t count,
                    std::span<std::byte> scratch);
  template <class Adder, class Wide>
  void add_sorted(Adder adder, Wide wide, const Ends& ends, const Walk<1>& to_rows,
                  const Sorted& sorted, const Walk<2>& row, const Walk<2>* in_vectors);
  /// The part of it that is aligned for int64.
  [[nodiscard]] static std::span<std::byte> aligned(const Array& scratch);
  [[nodiscard]] std::size_t sum_scratch(std::int64_t count);
  /// In place.
  void exclusive_sum(const Array& numbers);
  [[nodiscard]] std::size_t radix_scratch(std::int64_t count);
  void sort_with(const std::int64_t* keys, const std::int64_t* values, std::int64_t count,
                 std::int64_t bound, std::int64_t* sorted_keys, std::int64_t* sorted_values,
                 void* scratch, std::size_t bytes);

  int ordinal_;
  std::int64_t max_blocks_ = 0;
  cudaStream_t stream_ = nullptr;
  bool owns_stream_ = false;
  cudaMemPool_t pool_ = nullptr;
  std::optional<Relay> relay_;
  std::optional<Releases> releases_;
  Event link_;
  std::map<const char*, Block, std::greater<>> blocks_;  ///< What `allocate` has given out.
  mutable std::mutex mutex_;                             ///< For those two.
};

}  // namespace shardex::detail::cuda
