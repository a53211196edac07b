#include "launch/src/serve/incoming.h"

#include <algorithm>

#include "launch/src/serve/failure.h"
#include "launch/src/serve/transfers.h"

namespace shardex::detail {
namespace {

Chunks chunks_of(const Spec& array) { return chunks_for_transfer(array.shape(), array.dtype()); }

}  // namespace

Incoming::Incoming(std::vector<Spec> arrays, std::string first, Receiver receive)
    : arrays_(std::move(arrays)), receive_(std::move(receive)), message_(std::move(first)) {
  for (const Spec& array : arrays_) {
    chunks_ += chunks_of(array).count();
    expected_ += element_count(array.shape()) * item_size(array.dtype());
  }
}

void Incoming::take_chunk(std::string& chunk) {
  for (; chunk_ == chunks_of(arrays_.at(array_)).count(); chunk_ = 0) ++array_;
  const Spec& array = arrays_[array_];
  const std::size_t bytes = product(chunks_of(array)[chunk_++].shape) * item_size(array.dtype());
  for (chunk.clear(); chunk.size() < bytes;) {
    if (!has_more()) {
      refuse_call(Code::invalid_argument, "the upload ended after {} bytes; expected {}", taken_,
                  expected_);
    }
    const std::size_t count = std::min(bytes - chunk.size(), message_.size() - used_);
    chunk.append(message_, used_, count);
    used_ += count;
    taken_ += count;
  }
}

void Incoming::expect_end() {
  if (!has_more()) return;
  refuse_call(Code::invalid_argument, "the upload goes on past the {} bytes of its shape",
              expected_);
}

bool Incoming::has_more() {
  for (; used_ == message_.size(); used_ = 0) {
    if (!receive_(message_)) return false;
  }
  return true;
}

}  // namespace shardex::detail
