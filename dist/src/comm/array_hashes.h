#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "shardex/array.h"

namespace shardex::detail {

/// `Backend::hash`, on the host. It waits for a GPU.
[[nodiscard]] std::uint64_t hash_now(const Array& array);

/// The hashes of the local arrays that calls were given, kept until all ranks have found them
/// equal.
///
/// Every rank lists the same arrays in the same order. The hash of a host array is known at once.
/// That of a GPU array arrives with the rank's next wait for its stream, and no rank waits just for
/// that. So rank 0 may know 3 hashes while rank 1 knows 2. An agreement then compares those 2, and
/// a later one compares the third.
class ArrayHashes {
 public:
  /// A hash to compare. Only the ranks with the highest key take part, and they differ if `lowest`
  /// and `highest` do.
  struct Claim {
    std::uint64_t key = 0;
    std::uint64_t lowest = 0;
    std::uint64_t highest = 0;

    void add(const Claim& other);
    [[nodiscard]] bool disputed() const { return lowest != highest; }
  };

  /// What these hashes add to the message of an agreement.
  struct Votes {
    /// Of the arrays that were listed since the last vote. The key tells which of them are known.
    Claim latest;
    /// Of the start of the list, as far as it is known. The key is that length.
    Claim known;
    /// How much of the start every rank knows.
    std::uint64_t known_to_all = 0;

    void add(const Votes& other);
  };

  struct Entry {
    std::array<char, 64> spec{};  ///< The dtype and shape, as far as they fit before a null.
    std::int64_t size = 0;
    std::optional<std::uint64_t> hash;
    /// The description of its call, if the call may end before all ranks know the hash.
    std::string call;

   private:
    friend class ArrayHashes;
    struct Arrival {
      std::uint64_t hash = 0;
      std::atomic<bool> done = false;  // Whichever thread waits for the stream sets it.
    };
    std::shared_ptr<Arrival> arrival_;
    std::uint64_t running_hash_ = 0;  // Of all arrays up to this one.
  };

  /// Makes room for the arrays of an ordinary call.
  void reserve() { entries_.reserve(16); }
  /// Lists an array. Those that are hashed `later` must all be on one GPU.
  void add(const Array& array, bool later);
  /// Sets the `call` of the last `count` arrays.
  void name_call(std::size_t count, const std::string& call);

  // None of the rest allocates.

  [[nodiscard]] Votes votes();
  /// For the first `count` arrays, which this rank knows.
  [[nodiscard]] Claim claim(std::size_t count) const;
  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }
  /// Whether an earlier vote has let this array pass without its hash.
  [[nodiscard]] bool is_late(std::size_t at) const { return at < voted_; }

  /// After a vote that found no fault, and the first `count` arrays the same on all ranks.
  void settle(std::size_t count) noexcept;
  /// After a vote that failed, before which ranks may have listed different arrays.
  void drop_latest() noexcept;
  void clear() noexcept;

 private:
  std::vector<Entry> entries_;
  std::size_t known_ = 0;
  std::size_t voted_ = 0;
  std::uint64_t settled_hash_ = 0;  // The running hash of what has left the list.
  std::shared_ptr<void> cell_;      // Where the GPU puts each hash in turn.
};

}  // namespace shardex::detail
