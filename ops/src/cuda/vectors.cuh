#pragma once

#include "ops/src/cuda/kernel.cuh"

/// Vectors of narrow words that lie at any address. `width` is the bytes of a word.
namespace shardex::detail::cuda {

/// Adjacent values that are loaded or stored at once.
template <class T, int N>
struct Pack {
  T of[N];
};

__device__ __forceinline__ unsigned offset_in_vector(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) % vector_bytes;
}

/// The 16 bytes from number `offset` on, which is below 16, of `low` followed by `high`.
__device__ __forceinline__ uint4 shifted(uint4 low, uint4 high, unsigned offset) {
  const bool eight = (offset & 8) != 0;
  const unsigned halves[] = {eight ? low.z : low.x,   eight ? low.w : low.y,
                             eight ? high.x : low.z,  eight ? high.y : low.w,
                             eight ? high.z : high.x, eight ? high.w : high.y};
  unsigned parts[5];
#pragma unroll
  for (int k = 0; k < 5; ++k) parts[k] = (offset & 4) != 0 ? halves[k + 1] : halves[k];
  const unsigned bits = offset % 4 * 8;
  return {__funnelshift_r(parts[0], parts[1], bits), __funnelshift_r(parts[1], parts[2], bits),
          __funnelshift_r(parts[2], parts[3], bits), __funnelshift_r(parts[3], parts[4], bits)};
}

/// The aligned vectors that hold some words, of which each is `step` words after the last. Loading
/// and picking are apart, so that a thread can have several windows in flight.
///
/// A vector may reach past the array. It holds a byte of it, and so lies in the same page.
struct Window {
  /// For `bytes` of words, which are a whole vector if `step` is negative.
  static __device__ __forceinline__ Window load(const char* first, int step, int width, int bytes) {
    const char* low = step < 0 ? first - (bytes - width) : first;
    Window window{{}, offset_in_vector(low)};
    const unsigned end = window.offset + (step < 0 ? bytes : (bytes - width) * step + width);
    const auto* vectors = reinterpret_cast<const uint4*>(low - window.offset);
    window.parts[0] = vectors[0];
    if (end > vector_bytes) window.parts[1] = vectors[1];
    if (step == 2 && end > 2 * vector_bytes) window.parts[2] = vectors[2];
    return window;
  }

  /// Those words, side by side.
  [[nodiscard]] __device__ __forceinline__ uint4 words(int step, int width) const {
    const uint4 a = shifted(parts[0], parts[1], offset);
    if (step == 1 || width == vector_bytes) return a;
    if (step == 0) {
      const unsigned x = __byte_perm(a.x, 0, width == 1 ? 0 : width == 2 ? 0x1010 : 0x3210);
      return width == 8 ? uint4{a.x, a.y, a.x, a.y} : uint4{x, x, x, x};
    }
    if (step < 0) {
      if (width == 8) return {a.z, a.w, a.x, a.y};
      const unsigned picks = width == 1 ? 0x0123 : width == 2 ? 0x1032 : 0x3210;
      return {__byte_perm(a.w, 0, picks), __byte_perm(a.z, 0, picks), __byte_perm(a.y, 0, picks),
              __byte_perm(a.x, 0, picks)};
    }
    const uint4 b = shifted(parts[1], parts[2], offset);
    if (width == 8) return {a.x, a.y, b.x, b.y};
    const unsigned picks = width == 1 ? 0x6420 : width == 2 ? 0x5410 : 0x3210;
    return {__byte_perm(a.x, a.y, picks), __byte_perm(a.z, a.w, picks),
            __byte_perm(b.x, b.y, picks), __byte_perm(b.z, b.w, picks)};
  }

  uint4 parts[3];
  unsigned offset;  ///< Of the lowest word.
};

/// Stores the first word of `words`, and moves the others down. The address is aligned to the word,
/// or to half of the widest.
__device__ __forceinline__ void store_first(char* to, uint4& words, int width) {
  if (width == vector_bytes) {
    const auto halves = bits_as<Pack<std::uint64_t, 2>>(words);
    reinterpret_cast<std::uint64_t*>(to)[0] = halves.of[0];
    reinterpret_cast<std::uint64_t*>(to)[1] = halves.of[1];
    return;
  }
  if (width == 1) *to = static_cast<char>(words.x);
  if (width == 2) *reinterpret_cast<std::uint16_t*>(to) = static_cast<std::uint16_t>(words.x);
  if (width >= 4) *reinterpret_cast<unsigned*>(to) = words.x;
  if (width == 8) reinterpret_cast<unsigned*>(to)[1] = words.y;  // Complex numbers may lie so.
  words = shifted(words, {}, width);
}

/// Stores the first `count` words `stride` bytes apart: at once if they fill an aligned vector.
__device__ __forceinline__ void store_words(char* to, std::int64_t stride, uint4 words, int count,
                                            int width) {
  if (count * width == vector_bytes && stride == width && offset_in_vector(to) == 0) {
    *reinterpret_cast<uint4*>(to) = words;
    return;
  }
  SHARDEX_KEEP_LOOP
  for (int k = 0; k < count; ++k) store_first(to + k * stride, words, width);
}

/// The words of a run that lie in one of the aligned vectors that it meets.
struct RunPart {
  /// `lead` is the words of the first vector before the run.
  static __device__ __forceinline__ RunPart of(unsigned vector, unsigned lead, unsigned run_words,
                                               unsigned vector_words) {
    const unsigned first = vector > 0 ? vector * vector_words - lead : 0;
    if (first >= run_words) return {0, 0};
    const unsigned end = (vector + 1) * vector_words - lead;
    return {first, static_cast<int>((end < run_words ? end : run_words) - first)};
  }

  unsigned first;
  int count;
};

}  // namespace shardex::detail::cuda
