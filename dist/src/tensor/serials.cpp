#include "dist/src/tensor/serials.h"

#include "dist/src/tensor/tensor_access.h"
#include "shardex/checkpoint.h"
#include "shardex/grad.h"

namespace shardex::detail {

void number_tensors(Runtime& runtime, Tensor& result) {
  std::shared_ptr<TensorOrigin>& origin = TensorAccess::origin(result);
  if (!origin) origin = std::make_shared<TensorOrigin>(TensorOrigin{runtime.next_serial(), {}});
}

void number_tensors(Runtime& runtime, std::vector<Tensor>& results) {
  for (Tensor& result : results) number_tensors(runtime, result);
}

void number_tensors(Runtime& runtime, WriteGrad<Tensor>& results) {
  number_tensors(runtime, results.target);
  number_tensors(runtime, results.value);
}

void number_tensors(Runtime& runtime, TensorSet& results) {
  for (auto& [name, result] : results.tensors) number_tensors(runtime, result);
}

void describe_tensor(Description& description, const Tensor& x) {
  description.add_target(x.spec(), TensorAccess::view(x));
}

}  // namespace shardex::detail
