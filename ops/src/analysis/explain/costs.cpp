#include "ops/src/analysis/explain/costs.h"

#include <algorithm>
#include <bit>

#include "mesh/src/geometry.h"
#include "mesh/src/pairing.h"
#include "mesh/src/routing.h"
#include "ops/src/analysis/symbolic/layout.h"
#include "ops/src/array/basic_view.h"

namespace shardex::detail {
namespace {

using Precision = Amount::Precision;

// Walking more messages would take minutes. An all-to-all on 16,384 ranks is just within it.
constexpr std::int64_t most_messages = std::int64_t{1} << 28;

// Lengths are checked for overflow, and bytes over many ranks can reach it.
void add_to(std::int64_t& sum, std::int64_t bytes) { sum = *(Length(sum) + bytes).number(); }

template <class Counts>
int ranks_where(const SymbolicSpec& spec, Counts counts) {
  int ranks = 1;
  for (int dim = 0; dim < spec.placements.size(); ++dim) {
    if (counts(spec.placements[dim])) ranks *= spec.mesh->dims()[dim].size;
  }
  return ranks;
}

// Whether the placements alone show that every rank of `to` has what it needs of `from`.
bool in_place(const SymbolicSpec& from, const SymbolicSpec& to) {
  if (!from.mesh->same_grid(*to.mesh)) return false;
  const int lead = to.ndim() - from.ndim();
  for (std::size_t dim = 0; dim < from.placements.size(); ++dim) {
    const auto* held = std::get_if<Placement>(&from.placements[dim]);
    if (held == nullptr) return false;
    Placement aligned = *held;
    if (std::holds_alternative<Replicate>(aligned)) {
      // Cutting an axis further moves the edges of those that cut it already.
      const std::optional<int> axis = axis_cut(to.placements[dim]);
      const auto cuts_it = [&](const auto& other) { return axis_cut(other) == *axis - lead; };
      if (axis && std::any_of(from.placements.begin(), from.placements.end(), cuts_it))
        return false;
      continue;
    }
    if (auto* shard = std::get_if<Shard>(&aligned)) {
      const Length& length = from.shape[shard->axis];
      shard->axis += lead;
      if (length != to.shape[shard->axis]) return false;
    }
    if (SymbolicPlacement(aligned) != to.placements[dim]) return false;
  }
  return true;
}

// Each term of an element goes to one rank, which passes the value on to the others that need it.
Length most_moved(const SymbolicSpec& from, const SymbolicSpec& to) {
  const int lead = to.ndim() - from.ndim();
  const int stretched = ranks_where(to, [&](const SymbolicPlacement& placement) {
    const std::optional<int> axis = axis_cut(placement);
    return axis && (*axis < lead || from.shape[*axis - lead] != to.shape[*axis]);
  });
  return bytes_of(from) * (most_terms(from) + holders_of(to) * stretched - 1);
}

// Within a factor of two.
std::int64_t messages_between(const Layout& from, const Layout& to) {
  std::int64_t count = 0;
  for_each_pairing(from, to, [&](const Pairing& pairing) {
    const Routing routing(pairing.from, pairing.to, {});
    for (const int rank : to.mesh().ranks()) {
      const std::optional<LocalPiece> piece = routing.to().piece_of(rank);
      if (!piece || count > most_messages) continue;
      count += static_cast<std::int64_t>(routing.from().cells_around(piece->cell.box)) *
               routing.from().terms();
    }
  });
  return count;
}

// What a plan without a pending reduction moves: each rank receives what it needs and lacks.
std::int64_t elements_lacking(const Layout& from, const Layout& to) {
  std::int64_t count = 0;
  for (const int rank : to.mesh().ranks()) {
    const std::optional<Box> needed = to.box(rank);
    const std::optional<Box> held = from.box(rank);
    if (!needed) continue;
    const std::optional<Box> kept = held ? overlap(*needed, *held) : std::nullopt;
    count += product(needed->shape) - (kept ? product(kept->shape) : 0);
  }
  return count;
}

// The bytes of the largest piece. An axis whose sizes are not known may be all on one rank.
Amount largest_piece(const SymbolicSpec& spec) {
  SymbolicSpec piece(spec.dtype, spec.shape);
  Precision precision = Precision::exact;
  std::vector<bool> uneven(spec.ndim());
  for (std::size_t dim = 0; dim < spec.placements.size(); ++dim) {
    const SymbolicPlacement& placement = spec.placements[dim];
    const std::optional<int> axis = axis_cut(placement);
    const bool is_default = placed_as<Shard>(placement) != nullptr &&
                            std::get<Placement>(placement) == Placement(Shard(*axis));
    if (axis && !is_default) uneven[*axis] = true;
    if (axis && !uneven[*axis]) {
      const int ways = spec.mesh->dims()[dim].size;
      piece.shape[*axis] = floor_div(piece.shape[*axis] + (ways - 1), ways);
    } else if (placed_as<Replicate>(placement) == nullptr &&
               placed_as<Partial>(placement) == nullptr) {
      precision = Precision::at_most;
    }
  }
  return {bytes_of(piece), precision};
}

Explanation::Transfers::Busiest busiest_of(const std::vector<std::int64_t>& bytes) {
  const auto most = std::max_element(bytes.begin(), bytes.end());
  return {static_cast<int>(most - bytes.begin()), *most};
}

}  // namespace

Amount& operator+=(Amount& sum, const Amount& term) {
  if (sum.precision == Precision::exact) sum.precision = term.precision;
  const bool agree = term.precision == Precision::exact || term.precision == sum.precision;
  if (agree) {
    sum.bytes = sum.bytes + term.bytes;
  } else {
    sum = {sum.precision == Precision::at_least ? sum.bytes : term.bytes, Precision::at_least};
  }
  return sum;
}

Length bytes_of(const SymbolicSpec& spec) {
  if (std::count(spec.shape.begin(), spec.shape.end(), Length(0)) > 0) return 0;
  Length bytes = item_size(spec.dtype);
  for (const Length& length : spec.shape) bytes = bytes * length;
  return bytes;
}

int holders_of(const SymbolicSpec& spec) {
  return ranks_where(spec, [](const SymbolicPlacement& placement) {
    return placed_as<Replicate>(placement) != nullptr || placed_as<Partial>(placement) != nullptr ||
           std::holds_alternative<SomePlacement>(placement);
  });
}

int most_terms(const SymbolicSpec& spec) {
  return ranks_where(spec, [](const SymbolicPlacement& placement) {
    return placed_as<Partial>(placement) != nullptr ||
           std::holds_alternative<SomePlacement>(placement);
  });
}

Costs::Costs(int ranks, std::optional<int> ranks_per_node)
    : sent_(ranks), received_(ranks), held_(ranks) {
  std::int64_t group = std::bit_ceil<unsigned>(ceil_div(ranks, Explanation::Transfers::max_groups));
  if (ranks_per_node) {
    const int size = *ranks_per_node;
    if (size % group != 0 && size < ranks) group = ceil_div(group, size) * size;
    for (int rank = 0; rank < ranks; ++rank) nodes_.push_back(rank / size);
    sent_by_node_.resize(nodes_.back() + 1);
    transfers_.nodes = {size};
  }
  transfers_.ranks = ranks;
  transfers_.group_size = static_cast<int>(group);
  transfers_.matrix.assign(ceil_div(ranks, group), Shape(ceil_div(ranks, group)));
}

void Costs::move(Cargo cargo, const SymbolicSpec& from, const SymbolicSpec& to) {
  (void)route(cargo, from, to);
}

void Costs::fetch(Cargo cargo, const SymbolicSpec& from, const SymbolicSpec& to) {
  if (route(cargo, from, to).number() == 0) return;
  SymbolicSpec arrived = to;
  arrived.dtype = from.dtype;
  allocate(arrived, Precision::at_most);
}

void Costs::bound(Cargo cargo, const SymbolicSpec& from, const SymbolicSpec& to) {
  if (bytes_of(to) != 0 && !in_place(from, to))
    add(cargo, {most_moved(from, to), Precision::at_most});
}

void Costs::collect(Cargo cargo, const SymbolicSpec& tensor) {
  if (!tensor.mesh) return;
  move(cargo, tensor, {tensor.dtype, tensor.shape, Mesh({Mesh::Dim{"", ranks()}}), {Replicate{}}});
}

Amount Costs::route(Cargo cargo, const SymbolicSpec& from, const SymbolicSpec& to) {
  if (!from.mesh || !to.mesh || bytes_of(to) == 0 || in_place(from, to)) return {};
  Amount amount{most_moved(from, to), Precision::at_most};
  const std::optional<Spec> source = from.concrete();
  const std::optional<Spec> target = to.concrete();
  if (!source || !target) {
    add(cargo, amount);
    return amount;
  }

  const int size = item_size(from.dtype);
  const Layout held = view_of(*source->layout(), BasicView::padded(source->shape(), to.ndim()));
  const Layout& wanted = *target->layout();
  if (messages_between(held, wanted) > most_messages) {
    if (!held.pending() && !wanted.pending() && held.shape() == wanted.shape() &&
        !held.segmented() && !wanted.segmented()) {
      amount = {elements_lacking(held, wanted) * size};
    }
    add(cargo, amount);
    return amount;
  }
  Amount& total = cargo == Cargo::data ? data_ : control_;
  (void)(total.bytes + amount.bytes);  // Throws if the sums below could overflow.
  std::int64_t moved = 0;
  const bool has_boxes = !held.segmented() && !wanted.segmented();
  for_each_pairing(held, wanted, [&](const Pairing& pairing) {
    for_each_message(pairing.from, pairing.to, nodes_,
                     [&](int sender, int receiver, const Box& box) {
                       if (sender == receiver) return;
                       const std::int64_t bytes = product(box.shape) * size;
                       moved += bytes;
                       if (cargo == Cargo::data)
                         record(sender, receiver, bytes, has_boxes ? &box : nullptr);
                     });
  });
  total += {moved};
  return {moved};
}

void Costs::send(int from, int to, std::int64_t bytes) {
  data_ += {bytes};
  record(from, to, bytes, nullptr);
}

void Costs::add(Cargo cargo, const Amount& amount) {
  if (amount.bytes == 0 && amount.precision != Precision::at_least) return;
  (cargo == Cargo::data ? data_ : control_) += amount;
  if (cargo == Cargo::data) knows_every_message_ = false;
}

void Costs::record(int from, int to, std::int64_t bytes, const Box* box) {
  if (transfers_.count++ < Explanation::Transfers::max_listed) {
    transfers_.messages.push_back(
        {from, to, bytes, box != nullptr ? std::optional(*box) : std::nullopt});
  }
  sent_[from] += bytes;
  received_[to] += bytes;
  transfers_.matrix[from / transfers_.group_size][to / transfers_.group_size] += bytes;
  if (nodes_.empty()) return;
  if (nodes_[from] == nodes_[to]) {
    transfers_.nodes->bytes_inside += bytes;
  } else {
    transfers_.nodes->bytes_between += bytes;
    sent_by_node_[nodes_[from]] += bytes;
  }
}

void Costs::hold_input(const SymbolicSpec& spec) {
  const std::optional<Spec> known = spec.concrete();
  if (!known || !known->layout()) {
    held_by_any_ += largest_piece(spec);
    // On other ranks than these, its largest piece may not meet those of the others.
    if (spec.mesh && spec.mesh->size() < ranks()) held_by_any_.precision = Precision::at_most;
    return;
  }
  for (const int rank : spec.mesh->ranks()) {
    const std::optional<Box> box = stored_box(*known->layout(), rank);
    if (box) add_to(held_[rank], product(box->shape) * item_size(spec.dtype));
  }
}

void Costs::allocate(const SymbolicSpec& spec, Precision precision) {
  hold_input(spec);
  // Of several, some may be freed before the last is made.
  if (++allocations_ > 1 || precision != Precision::exact) {
    held_by_any_.precision = Precision::at_most;
  }
}

void Costs::report(Explanation& explanation) && {
  explanation.bytes_moved = data_;
  explanation.control_bytes = control_;
  explanation.bytes_gathered = {gathered_};
  const std::int64_t fullest = busiest_of(held_).bytes;
  explanation.peak_bytes = held_by_any_;
  const bool may_miss = fullest > 0 && !held_by_any_.bytes.number();
  explanation.peak_bytes += {fullest, may_miss ? Precision::at_most : Precision::exact};
  if (!knows_every_message_) return;
  transfers_.busiest_sender = busiest_of(sent_);
  transfers_.busiest_receiver = busiest_of(received_);
  if (transfers_.nodes) transfers_.nodes->busiest_sender = busiest_of(sent_by_node_);
  explanation.transfers = std::move(transfers_);
}

}  // namespace shardex::detail
