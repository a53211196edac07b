#include "launch/src/serve/transfers.h"

#include "dist/src/tensor/redistribute.h"
#include "dist/src/tensor/tensor_access.h"
#include "launch/src/requests/executor.h"
#include "launch/src/serve/settings.h"
#include "mesh/src/fail.h"
#include "ops/src/array/access.h"
#include "ops/src/array/backend.h"
#include "ops/src/array/meter.h"
#include "ops/src/array/views.h"

namespace shardex::detail {
namespace {

Layout on_front(const Shape& shape) { return {Mesh({Mesh::Dim{"", 1}}), shape}; }

Tensor chunk_of(const Tensor& x, const Box& box) {
  std::vector<IndexItem> items;
  items.reserve(box.shape.size() + 1);
  for (std::size_t axis = 0; axis < box.shape.size(); ++axis) {
    items.emplace_back(Slice{box.offset[axis], box.offset[axis] + box.shape[axis]});
  }
  items.emplace_back(ellipsis);  // A view, even of a 0-D tensor.
  return x[Index(std::move(items))];
}

}  // namespace

Chunks chunks_for_transfer(const Shape& shape, DType dtype) {
  return {shape, chunk_bytes / item_size(dtype)};
}

Download::Download(const World& world, const Operand& x)
    : world_(world),
      source_(as_tensor(world, Runtime::of(world).everyone(),
                        is_tensor(x) ? x : local_array("fetch", x).to(world.device()))),
      chunks_(chunks_for_transfer(x.shape(), x.dtype())) {}

void Download::read(std::string* data) {
  // What is stored can always be fetched, however full the quota is.
  const Meter::Scope unmetered(nullptr);
  if (!source_) {
    fail(ErrorKind::memory, "fetch",
         "the tensor was written during the download, and there was no memory to keep its old "
         "value; fetch it again");
  }
  const DType dtype = source_->dtype();
  const Device& device = world_.device();
  const bool on_host = device.kind() == DeviceKind::cpu;
  const Box box = chunks_[next_++];
  const Tensor from = chunk_of(*source_, box);
  const Tensor to = make_tensor(world_, on_front(box.shape), dtype, [&](const Box& /*whole*/) {
    data->resize(product(box.shape) * item_size(dtype));
    return on_host ? Array::wrap(data->data(), box.shape, dtype)
                   : Array::empty(box.shape, dtype, device);
  });
  copy_tensor(from, to);
  if (on_host && !from.layout().pending()) return;
  if (!on_host && data != nullptr) {
    Backend::of(device).download(to.local().data(), data->data(), data->size());
  }
  Runtime::of(world_).agree();
}

void Download::protect_from(const Array& written) {
  if (!source_ || !may_overlap(memory_of(*source_), written)) return;
  try {
    source_ = with_memory(
        *source_, broadcast(unbroadcast(memory_of(*source_)).copy(), memory_of(*source_).shape()));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::memory) throw;
    source_.reset();
  }
}

Upload::Upload(const World& world, const Spec& spec)
    : tensor_(empty_tensor(world, layout_or_replicated(world, spec), spec.dtype())),
      is_local_(!spec.layout()),
      chunks_(chunks_for_transfer(spec.shape(), spec.dtype())) {}

void Upload::write(std::string* data) {
  const Meter::Scope unmetered(nullptr);
  const Box box = chunks_[next_++];
  const World& world = tensor_.world();
  const Tensor chunk =
      make_tensor(world, on_front(box.shape), tensor_.dtype(), [&](const Box& /*whole*/) {
        return Array::wrap(data->data(), box.shape, tensor_.dtype()).to(world.device());
      });
  copy_tensor(chunk, chunk_of(tensor_, box));
}

Operand Upload::value() const { return is_local_ ? Operand(tensor_.local()) : Operand(tensor_); }

}  // namespace shardex::detail
