// Both layouts cut the tensor into cells. Wherever a cell of one meets a cell of the other, a rule
// that depends only on that pair says who sends the overlap to whom. A rank visits the pairs in
// which it holds a cell, so both ends of a transfer derive it without communicating.
#include "shardex/plan.h"

#include <algorithm>
#include <ostream>

#include "mesh/src/fail.h"
#include "mesh/src/geometry.h"
#include "mesh/src/split.h"
#include "mesh/src/text.h"

namespace shardex {
namespace {

using namespace detail;

// A distinct box of a layout, and what it adds to the mesh position of its holders.
struct Cell {
  int offset;
  Box box;
};

// Where one rank stands in a layout.
struct Seat {
  Cell cell;
  int lane;
  int term;
};

// One layout of a plan. The mesh position of a holder is a sum of offsets: of its cell, its lane
// (a Partial coordinate that both layouts keep), its term (any other) and its copy.
class Side {
 public:
  Side(const Layout& layout, const Shape& shape, std::vector<int> lane_dims)
      : mesh_(layout.mesh()), lane_dims_(std::move(lane_dims)) {
    for (int dim = 0; dim < mesh_.ndim(); ++dim) {
      const Placement& placement = kinds_of(layout)[dim];
      if (const auto* only = std::get_if<Only>(&placement)) {
        fixed_dims_.push_back(dim);
        base_ += offset_of(mesh_, {dim}, only->coordinate);
      } else if (std::holds_alternative<Partial>(placement) &&
                 std::count(lane_dims_.begin(), lane_dims_.end(), dim) == 0) {
        term_dims_.push_back(dim);
      }
    }
    terms_ = offsets(term_dims_);
    copy_dims_ = dims_placed<Replicate>(layout);
    copies_ = offsets(copy_dims_);
    for (int axis = 0; axis < shape.size(); ++axis) {
      const Split& split = splits_of(layout)[axis];
      splits_.push_back(&split);
      if (split.length != shape[axis]) stretch(axis);
    }
  }

  [[nodiscard]] const Mesh& mesh() const { return mesh_; }
  [[nodiscard]] int terms() const { return static_cast<int>(terms_.size()); }
  [[nodiscard]] int copies() const { return static_cast<int>(copies_.size()); }

  [[nodiscard]] int rank(const Cell& cell, int lane, int term, int copy) const {
    return mesh_.ranks()[base_ + cell.offset + lane + terms_[term] + copies_[copy]];
  }

  // The copy that is in line with a mesh position, if it holds anything.
  [[nodiscard]] std::optional<int> copy_at(int position) const {
    const int offset = part(copy_dims_, position);
    const auto found = std::lower_bound(copies_.begin(), copies_.end(), offset);
    if (found == copies_.end() || *found != offset) return std::nullopt;
    return static_cast<int>(found - copies_.begin());
  }

  // Which term of a cell `rank` holds, if any.
  [[nodiscard]] std::optional<int> term_held(int rank, const Cell& cell, int lane) const {
    const std::optional<int> position = mesh_.position(rank);
    if (!position) return std::nullopt;
    const int term = coordinate_on(mesh_, term_dims_, *position);
    const int rest = *position - terms_[term] - part(copy_dims_, *position);
    return rest == base_ + cell.offset + lane ? std::optional(term) : std::nullopt;
  }

  [[nodiscard]] std::optional<Seat> seat(int rank) const {
    const std::optional<int> position = mesh_.position(rank);
    if (!position || part(fixed_dims_, *position) != base_) return std::nullopt;
    if (!copy_at(*position)) return std::nullopt;
    Cell cell{0, {}};
    for (const Split* split : splits_) {
      const int interval = split->interval_of(mesh_, *position);
      if (split->size(interval) == 0) return std::nullopt;
      cell.offset += part(split->dims, *position);
      cell.box.offset.push_back(split->edge(interval));
      cell.box.shape.push_back(split->size(interval));
    }
    return Seat{std::move(cell), part(lane_dims_, *position),
                coordinate_on(mesh_, term_dims_, *position)};
  }

  // Calls `visit` with each cell that meets `box`, cut to it, in row-major order.
  template <class Visit>
  void for_each_cell(const Box& box, Visit visit) const {
    Cell cell{0, box};
    descend(box, 0, cell, visit);
  }

 private:
  [[nodiscard]] int part(const std::vector<int>& dims, int position) const {
    return offset_of(mesh_, dims, coordinate_on(mesh_, dims, position));
  }

  [[nodiscard]] std::vector<int> offsets(const std::vector<int>& dims) const {
    std::vector<int> result(span_of(mesh_, dims));
    for (int at = 0; at < result.size(); ++at) result[at] = offset_of(mesh_, dims, at);
    return result;
  }

  // Along a broadcast axis every rank with a part of it needs the same, so they count as copies.
  void stretch(int axis) {
    static const Split single{1};
    const Split& split = *splits_[axis];
    std::vector<int> copies;
    for (int interval = 0; interval < split.parts(); ++interval) {
      if (split.size(interval) == 0) continue;
      const int offset = offset_of(mesh_, split.dims, split.flip(interval));
      for (const int copy : copies_) copies.push_back(copy + offset);
    }
    std::sort(copies.begin(), copies.end());
    copies_ = std::move(copies);
    copy_dims_.insert(copy_dims_.end(), split.dims.begin(), split.dims.end());
    splits_[axis] = &single;
  }

  template <class Visit>
  void descend(const Box& box, std::size_t axis, Cell& cell, Visit& visit) const {
    if (axis == splits_.size()) return visit(cell);
    const Split& split = *splits_[axis];
    const int outer = cell.offset;
    const std::int64_t stop = box.offset[axis] + box.shape[axis];
    for (std::int64_t start = box.offset[axis]; start < stop;) {
      const int interval = split.interval_at(start);
      const std::int64_t end = std::min(stop, split.edge(interval + 1));
      cell.offset = outer + offset_of(mesh_, split.dims, split.flip(interval));
      cell.box.offset[axis] = start;
      cell.box.shape[axis] = end - start;
      descend(box, axis + 1, cell, visit);
      start = end;
    }
  }

  const Mesh& mesh_;
  std::vector<const Split*> splits_;
  std::vector<int> fixed_dims_, lane_dims_, term_dims_, copy_dims_;
  std::vector<int> terms_, copies_;
  int base_ = 0;
};

// The Partial dimensions whose terms can stay apart.
std::vector<int> lane_dims(const Layout& from, const Layout& to) {
  std::vector<int> dims;
  if (from.pending() != to.pending() || !from.mesh().same_grid(to.mesh())) return dims;
  for (const int dim : dims_placed<Partial>(from)) {
    if (std::holds_alternative<Partial>(kinds_of(to)[dim])) dims.push_back(dim);
  }
  return dims;
}

// Part `number` of `parts`, cut along the first axis that is long enough, or else the longest.
Box share_of(Box box, int number, int parts) {
  if (box.shape.empty()) return box;
  auto axis = std::find_if(box.shape.begin(), box.shape.end(), [&](std::int64_t length) {
    return length % parts == 0 || length >= std::int64_t{8} * parts;
  });
  if (axis == box.shape.end()) axis = std::max_element(box.shape.begin(), box.shape.end());
  const std::int64_t least = *axis / parts;
  const std::int64_t longer = *axis % parts;
  box.offset[axis - box.shape.begin()] += number * least + std::min<std::int64_t>(number, longer);
  *axis = least + (number < longer ? 1 : 0);
  return box;
}

class Planner {
 public:
  Planner(const Layout& from, const Layout& to, int rank, std::span<const int> nodes)
      : from_(from, from.shape(), lane_dims(from, to)),
        to_(to, from.shape(), lane_dims(from, to)),
        nodes_(nodes) {
    plan_.rank = rank;
    if (from_.terms() > 1) plan_.fold_op = from.pending();
    const bool has_identity = to.pending() == ReduceOp::sum || to.pending() == ReduceOp::prod;
    if (has_identity && to_.terms() > 1) plan_.identity_op = to.pending();
  }

  Plan run() && {
    if (const std::optional<Seat> seat = from_.seat(plan_.rank)) {
      to_.for_each_cell(seat->cell.box, [&](const Cell& cell) {
        add_sends({seat->cell, cell, seat->lane, cell.box}, seat->term);
      });
    }
    if (const std::optional<Seat> seat = to_.seat(plan_.rank)) {
      from_.for_each_cell(seat->cell.box, [&](const Cell& cell) {
        add_receives({cell, seat->cell, seat->lane, cell.box}, seat->term);
      });
    }
    return std::move(plan_);
  }

 private:
  struct Overlap {
    const Cell& from;
    const Cell& to;
    int lane;
    const Box& box;
  };

  [[nodiscard]] bool holds_source(int rank, const Overlap& overlap) const {
    return from_.term_held(rank, overlap.from, overlap.lane).has_value();
  }

  // The replica of one term that `receiver` gets it from.
  [[nodiscard]] int source(const Overlap& overlap, int term, int receiver) const {
    const auto holder = [&](int copy) {
      return from_.rank(overlap.from, overlap.lane, term, copy);
    };
    if (from_.copies() == 1) return holder(0);
    // The copy in line with the receiver is the receiver itself if it has one, and spreads load.
    const std::optional<int> position = from_.mesh().position(receiver);
    const int turn = position ? *from_.copy_at(*position) : *to_.mesh().position(receiver);
    const int in_line = holder(turn % from_.copies());
    if (nodes_.empty() || nodes_[in_line] == nodes_[receiver]) return in_line;
    std::vector<int> near;
    for (int copy = 0; copy < from_.copies(); ++copy) {
      if (nodes_[holder(copy)] == nodes_[receiver]) near.push_back(holder(copy));
    }
    return near.empty() ? in_line : near[receiver % near.size()];
  }

  // Where the value is stored once, the term that stores it: the one with the least to fetch.
  [[nodiscard]] int keeper(const Overlap& overlap) const {
    int best = 0;
    for (int term = 0, most = 0; term < to_.terms() && most < to_.copies(); ++term) {
      int holding = 0;
      for (int copy = 0; copy < to_.copies(); ++copy) {
        holding += holds_source(to_.rank(overlap.to, overlap.lane, term, copy), overlap) ? 1 : 0;
      }
      if (holding > most) {
        most = holding;
        best = term;
      }
    }
    return best;
  }

  // The ranks that need the value of an overlap.
  [[nodiscard]] std::vector<int> takers(const Overlap& overlap) const {
    const int first = plan_.identity_op ? keeper(overlap) : 0;
    const int last = plan_.identity_op ? first : to_.terms() - 1;
    std::vector<int> ranks;
    for (int term = first; term <= last; ++term) {
      for (int copy = 0; copy < to_.copies(); ++copy) {
        ranks.push_back(to_.rank(overlap.to, overlap.lane, term, copy));
      }
    }
    return ranks;
  }

  // Calls `visit(rank, box)` for each rank that folds a part of an overlap. Takers that hold a term
  // share the work, since each of them has one term less to fetch.
  template <class Visit>
  void for_each_folder(const Overlap& overlap, const std::vector<int>& takers, Visit visit) const {
    std::vector<int> folders;
    std::copy_if(takers.begin(), takers.end(), std::back_inserter(folders),
                 [&](int rank) { return holds_source(rank, overlap); });
    if (folders.empty()) folders = takers;
    const int parts = overlap.box.shape.empty() ? 1 : static_cast<int>(folders.size());
    for (int number = 0; number < parts; ++number) {
      const Box box = share_of(overlap.box, number, parts);
      if (product(box.shape) > 0) visit(folders[number], box);
    }
  }

  void add_sends(const Overlap& overlap, int term) {
    const auto offer = [&](int receiver, const Box& box) {
      if (receiver != plan_.rank && source(overlap, term, receiver) == plan_.rank) {
        plan_.move.sends.push_back({receiver, box});
      }
    };
    if (plan_.fold_op) return for_each_folder(overlap, takers(overlap), offer);
    for (const int receiver : takers(overlap)) offer(receiver, overlap.box);
  }

  void add_receives(const Overlap& overlap, int own_term) {
    if (plan_.identity_op && keeper(overlap) != own_term) {
      return plan_.identity.push_back(overlap.box);
    }
    const auto fetch = [&](const Box& box) {
      std::vector<int> sources(from_.terms());
      for (int term = 0; term < from_.terms(); ++term) {
        sources[term] = source(overlap, term, plan_.rank);
      }
      plan_.move.receives.push_back({std::move(sources), box});
    };
    if (!plan_.fold_op) return fetch(overlap.box);
    const std::vector<int> ranks = takers(overlap);
    for_each_folder(overlap, ranks, [&](int folder, const Box& box) {
      if (folder != plan_.rank) return plan_.share.receives.push_back({{folder}, box});
      fetch(box);
      for (const int rank : ranks) {
        if (rank != folder) plan_.share.sends.push_back({rank, box});
      }
    });
  }

  Side from_;
  Side to_;
  std::span<const int> nodes_;
  Plan plan_;
};

void check_arguments(const Layout& from, const Layout& to, std::span<const int> nodes) {
  if (from.ndim() != to.ndim() || broadcast_shapes(from.shape(), to.shape()) != to.shape()) {
    fail(ErrorKind::value, "plan", "cannot move shape {} to {}; expected equal lengths, or 1",
         to_string(from.shape()), to_string(to.shape()));
  }
  if (nodes.empty()) return;
  for (const Mesh* mesh : {&from.mesh(), &to.mesh()}) {
    const int last = *std::max_element(mesh->ranks().begin(), mesh->ranks().end());
    if (last >= nodes.size()) {
      fail(ErrorKind::value, "plan", "got the nodes of {} ranks; expected {} or more", nodes.size(),
           last + 1);
    }
  }
}

}  // namespace

Plan plan(const Layout& from, const Layout& to, int rank, std::span<const int> nodes) {
  check_arguments(from, to, nodes);
  if (product(to.shape()) == 0) return Plan{.rank = rank};
  return Planner(from, to, rank, nodes).run();
}

std::int64_t Plan::elements_sent() const {
  std::int64_t count = 0;
  for (const Step* step : {&move, &share}) {
    for (const Send& send : step->sends) count += product(send.box.shape);
  }
  return count;
}

std::int64_t Plan::elements_received() const {
  std::int64_t count = 0;
  for (const Step* step : {&move, &share}) {
    for (const Receive& receive : step->receives) {
      const auto own = std::count(receive.from.begin(), receive.from.end(), rank);
      count += product(receive.box.shape) * (std::ssize(receive.from) - own);
    }
  }
  return count;
}

std::string to_string(const Plan& plan) {
  std::string text;
  const auto add = [&](const Plan::Step& step, std::string_view prefix) {
    for (const Plan::Send& send : step.sends) {
      text += fmt::format("{}send {} to {}\n", prefix, to_string(send.box), send.to);
    }
    for (const Plan::Receive& receive : step.receives) {
      const std::string box = to_string(receive.box);
      if (receive.from == std::vector{plan.rank}) {
        text += fmt::format("keep {}\n", box);
      } else {
        const std::string verb = receive.from.size() > 1 ? to_string(*plan.fold_op) : "receive";
        text += fmt::format("{}{} {} from {}\n", prefix, verb, box, join(receive.from, ", "));
      }
    }
  };
  add(plan.move, "");
  add(plan.share, "then ");
  for (const Box& box : plan.identity) text += fmt::format("identity in {}\n", to_string(box));
  return text;
}

std::ostream& operator<<(std::ostream& out, const Plan& plan) { return out << to_string(plan); }

}  // namespace shardex
