// Many copies in one launch. Their descriptions are the kernel's parameters, so nothing is
// allocated or uploaded, and a graph can capture the launch.

#include "ops/src/cuda/kernel.cuh"

namespace shardex::detail::cuda {
namespace {

/// As many as fit in the 4 KiB of parameters that every GPU takes.
constexpr int most_jobs = 32;

template <int N>
struct Jobs {
  /// Lets tests check what is not a parameter of its own.
  template <class Visit>
  void visit_pointers(Visit visit) const {
    for (const Job& job : of) {
      visit(job.from);
      visit(job.to);
      visit(job.from_positions);
      visit(job.to_positions);
    }
  }

  unsigned first_blocks[N];  ///< Ascending. For places not in use, the size of the grid.
  Job of[N];
};

/// A block moves one batch of one job, so that blocks are short and the GPU stays evenly loaded.
/// Left to aim for eight blocks at once, the compiler saves registers by looking up positions in
/// turn.
template <int N>
__global__ void __launch_bounds__(block_threads, 5)
    jobs_kernel(const __grid_constant__ Jobs<N> jobs) {
  int number = 0;
#pragma unroll
  for (int half = N / 2; half > 0; half /= 2) {
    if (jobs.first_blocks[number + half] <= blockIdx.x) number += half;
  }
  const Job& job = jobs.of[number];
  const unsigned first = (blockIdx.x - jobs.first_blocks[number]) * batch_words + threadIdx.x;
  if (first >= job.words) return;
  dispatch_word(job.steps.width, [&](auto word) {
    using Word = decltype(word);
    move_batch(reinterpret_cast<const Word*>(job.from), job.from_positions,
               reinterpret_cast<Word*>(job.to), job.to_positions, job.steps, first, job.words);
  });
}

}  // namespace

/// Gathers jobs, and launches them when there is no room for more.
class CudaBackend::JobList {
 public:
  explicit JobList(CudaBackend& backend) : backend_(backend) {}

  void add(const Job& job) {
    if (count_ == most_jobs) launch();
    jobs_.first_blocks[count_] = blocks_;
    jobs_.of[count_++] = job;
    blocks_ += static_cast<unsigned>(divide_up(job.words, batch_words));
  }

  void launch() {
    if (count_ == 1) backend_.run(jobs_.of[0]);
    if (count_ > 1) {
      std::fill(jobs_.first_blocks + count_, jobs_.first_blocks + most_jobs, blocks_);
      std::fill(jobs_.of + count_, jobs_.of + most_jobs, Job{});
      backend_.launch(jobs_kernel<most_jobs>, blocks_, jobs_);
    }
    count_ = 0;
    blocks_ = 0;
  }

 private:
  CudaBackend& backend_;
  Jobs<most_jobs> jobs_{};
  int count_ = 0;
  unsigned blocks_ = 0;
};

void CudaBackend::run(const Job& job) {
  launch(jobs_kernel<1>, static_cast<unsigned>(divide_up(job.words, batch_words)),
         Jobs<1>{{0}, {job}});
}

void CudaBackend::copy_all(std::span<const RowCopy> copies, std::int64_t /*output_bytes*/) {
  if (copies.empty()) return;
  JobList jobs(*this);
  for (const auto& [from, to] : copies) {
    const std::optional<Array>& positions = from.positions ? from.positions : to.positions;
    const std::optional<Job> job = positions ? job_or_move_rows(from, to, positions->size())
                                             : job_or_copy(from.array, to.array, copies.size() > 1);
    if (job) jobs.add(*job);
  }
  jobs.launch();
}

}  // namespace shardex::detail::cuda
