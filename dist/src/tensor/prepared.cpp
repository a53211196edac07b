#include "dist/src/tensor/prepared.h"

#include "dist/src/tensor/tensor_access.h"
#include "mesh/src/fail.h"

namespace shardex::detail {
namespace {

Footprint footprint_of_targets(const std::vector<Array>& operands) {
  std::vector<Array> targets;
  for (std::size_t at = 1; at < operands.size(); at += 2) targets.push_back(operands[at]);
  return Footprint(targets);
}

}  // namespace

PreparedCopies::PreparedCopies(const World& world, std::vector<Array> operands)
    : world_(world),
      runtime_(Runtime::of(world)),
      operands_(std::move(operands)),
      written_(footprint_of_targets(operands_)),
      schedule_(runtime_.schedule(operands_)),
      snapshots_(schedule_.add_exchange()),
      moves_(schedule_.add_exchange()) {}

Array PreparedCopies::unaffected(Array source) {
  if (!written_.may_overlap(source)) return source;
  Array snapshot = Array::empty(source.shape(), source.dtype(), source.device());
  snapshots_.swap(runtime_.rank(), {std::move(source)}, {snapshot});
  return snapshot;
}

void PreparedCopies::add(const Tensor& from, const Tensor& to) {
  const auto dense_for = [&](const Tensor& x) {
    return is_scattered(x) ? empty_tensor(world_, x.layout(), x.dtype()) : x;
  };
  const Tensor source = dense_for(from);
  const Tensor target = dense_for(to);
  if (const auto copy = is_scattered(from) ? gathering(from, source) : std::nullopt) {
    snapshots_.swap(runtime_.rank(), copy->from, copy->to);
  }
  add_moves(schedule_, moves_, source, target,
            [&](Array part) { return unaffected(std::move(part)); });
  if (const auto copy = is_scattered(to) ? gathering(to, target) : std::nullopt) {
    scatters_.push_back({copy->to, copy->from});
  }
}

void PreparedCopies::add_fill(const Array& element, const Array& to) { moves_.fill(element, to); }

void PreparedCopies::finish(Description::Kept description) {
  for (const RowCopy& copy : scatters_) add_row_copy(schedule_, copy);
  scatters_.clear();
  schedule_.agree();
  const std::int64_t serial = runtime_.next_serial();
  description_ = {fmt::format("number {}, {:.200}", serial, description.text),
                  std::move(description.operands)};
}

bool PreparedCopies::bind(std::vector<Array> operands, Description::Kept& description) {
  schedule_.bind(operands_);  // Only the first time allocates.
  int misfit = schedule_.fits(operands) ? 0 : 1;
  runtime_.agreement().reach({.step = "bind", .flags = &misfit});
  if (misfit != 0) return false;
  operands_ = std::move(operands);
  schedule_.bind(operands_);
  description_.operands = std::move(description.operands);
  return true;
}

void PreparedCopies::run() {
  const auto call = [&](Description& description) {
    description.add(description_.text);
    for (const Operand& source : description_.operands) description.add_contents(source);
  };
  runtime_.begin("transfer", call, [&] { (void)runtime_.note_capture(); });
  schedule_.replay(operands_);
}

}  // namespace shardex::detail
