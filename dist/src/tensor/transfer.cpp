#include "shardex/transfer.h"

#include <algorithm>

#include "dist/src/tensor/box_reads.h"
#include "dist/src/tensor/prepared.h"
#include "dist/src/tensor/shared_elements.h"
#include "dist/src/tensor/tensor_access.h"
#include "mesh/src/fail.h"
#include "mesh/src/text.h"
#include "ops/src/array/access.h"
#include "ops/src/array/dtypes.h"
#include "ops/src/array/views.h"
#include "ops/src/index/indexed_copies.h"

namespace shardex {

using namespace detail;

namespace {

constexpr std::string_view operation = "transfer";

// A Transfer refers to memory, so it would never touch the tensor that such a copy was read from.
void refuse_indexed_copy(const World& world, const Array& piece, std::string_view copy,
                         bool is_target) {
  const CopyKind kind = ArrayAccess::copy_kind(piece);
  const std::string& name = Runtime::of(world).communicator().operation();
  if (is_target && is_read_only(piece)) check_writable(name, piece);
  if (kind == CopyKind::other || kind == CopyKind::broadcast) return;
  if (kind == CopyKind::reshaped) {
    fail(ErrorKind::value, name,
         "{} is from a reshape that had to copy, so a run would not see changes to its source; "
         "expected that source. To use the new memory itself, pass a copy of it",
         copy);
  }
  const bool is_element = kind == CopyKind::element;
  fail(ErrorKind::value, name,
       "{} is {} {}, which is new memory, so {}; expected {}. To use that new memory itself, "
       "pass a copy of it",
       copy, is_target ? "to" : "from", is_element ? "x[i, j]" : "x[mask] or x[positions]",
       is_target ? "the write would be lost" : "a run would not see changes to x",
       is_element ? "the view x[i, j, ...]" : "one view for each row, or a plain assignment");
}

// The source of a copy, checked against its target.
Tensor source_of(const World& world, const Transfer::Copy& copy, std::size_t number) {
  const Tensor to = as_tensor(world, copy.to.mesh(), copy.to);
  if (const std::optional<Scalar>& value = OperandAccess::number(copy.from)) {
    const Array element = as_array(operation, *value, to.dtype()).to(world.device());
    return as_tensor(world, to.mesh(), broadcast(element, to.shape()));
  }
  Tensor from = as_tensor(world, to.mesh(), copy.from);
  if (from.shape() != to.shape() || from.dtype() != to.dtype()) {
    fail(from.shape() != to.shape() ? ErrorKind::value : ErrorKind::type, operation,
         "copy {} is from {} to {}; expected one shape and dtype", number, to_string(copy.from),
         to_string(to.spec()));
  }
  if (memory_of(from).device() != world.device()) {
    fail(ErrorKind::value, operation, "copy {} is from an array on {}; expected world.device(), {}",
         number, to_string(memory_of(from).device()), to_string(world.device()));
  }
  return from;
}

std::string show(const Edges& edges) {
  return join(edges, ", ", [](const Edges::value_type& edge) -> std::string {
    const Fixed* fixed = std::get_if<Fixed>(&edge);
    return fixed == nullptr ? "periodic" : fixed->value ? to_string(*fixed->value) : "fixed";
  });
}

// This rank's piece with its halo; no elements if it holds none.
Box grown(const Tensor& x, const Shape& widths) {
  constexpr std::int64_t widest = std::int64_t{1} << 60;
  const auto is_bad = [](std::int64_t width) { return width < 0 || width > widest; };
  if (widths.size() != x.shape().size() || std::any_of(widths.begin(), widths.end(), is_bad)) {
    fail(ErrorKind::value, "halo",
         "got the widths {} for shape {}; expected one from 0 to 2^60 for each axis",
         to_string(widths), to_string(x.shape()));
  }
  if (x.layout().segmented()) {
    fail(ErrorKind::value, "halo", "got {}; expected a layout without segments, or use read_box",
         to_string(x.layout()));
  }
  Box box = x.box().value_or(Box{Shape(x.ndim(), 0), Shape(x.ndim(), 0)});
  for (int axis = 0; x.box() && axis < x.ndim(); ++axis) {
    box.offset[axis] -= widths[axis];
    box.shape[axis] += 2 * widths[axis];
  }
  return box;
}

// The sources may get their values later, so it is each run that compares them.
auto describe_copies(const std::vector<Transfer::Copy>& copies, Description::Kept& kept) {
  return [&](Description& description) {
    description.start_keeping();
    description.add(copies.size(), copies.size() == 1 ? " copy" : " copies");
    for (const Transfer::Copy& copy : copies) {
      description.add(", ", copy.from, " to ");
      description.add_target(copy.to);
    }
    kept = description.keep();
  };
}

auto describe_read(const Operand& x, const Edges& edges, Description::Kept& kept) {
  return [&](Description& description) {
    description.start_keeping();
    description.add(x, " with the edges [", show(edges), "]");
    kept = description.keep();
  };
}

}  // namespace

// Its functions are parts of a collective call. The first time they plan, and later they bind.
struct Transfer::State {
  struct Read {
    Box box;
    Edges edges;
    bool is_halo = false;
  };

  World world;
  std::optional<Read> read = {};  // For `box` and `halo`.
  std::vector<Spec> specs = {};   // Of each source and its target, in turn.
  std::unique_ptr<PreparedCopies> prepared = {};
  bool can_bind = false;

  void check_specs(std::vector<Spec> given) {
    if (!prepared) specs = given;
    if (given.size() != specs.size()) {
      fail(ErrorKind::value, "bind", "got {} copies; expected {}, as the transfer has",
           given.size() / 2, specs.size() / 2);
    }
    for (std::size_t at = 0; at < specs.size(); ++at) {
      const auto form = [](const Spec& spec) {
        return std::tuple(spec.dtype(), spec.shape(), spec.layout());
      };
      if (form(given[at]) == form(specs[at])) continue;
      fail(ErrorKind::value, "bind", "the {} of copy {} is {}; expected {}, as it was",
           at % 2 == 0 ? "source" : "target", at / 2, to_string(given[at]), to_string(specs[at]));
    }
  }

  // The memory of a scattered view does not tell which of its elements the view has.
  template <class Add>
  void plan_or_bind(std::vector<Array> operands, bool has_scattered, Description::Kept& kept,
                    Add add) {
    if (prepared && can_bind && !has_scattered && prepared->bind(operands, kept)) return;
    auto fresh = std::make_unique<PreparedCopies>(world, std::move(operands));
    add(*fresh);
    fresh->finish(std::move(kept));
    Runtime::of(world).agree();  // The old plan stays unless all have the new one.
    prepared = std::move(fresh);
    can_bind = !has_scattered;
  }

  void take_copies(const std::vector<Copy>& copies, Description::Kept& kept) {
    std::vector<Tensor> sources;
    std::vector<Array> operands;
    std::vector<Spec> given;
    bool has_scattered = false;
    for (const Copy& copy : copies) {
      const std::string name = fmt::format("copy {}", sources.size());
      refuse_indexed_copy(world, memory_of(copy.to), name, true);
      const Tensor& from = sources.emplace_back(source_of(world, copy, sources.size()));
      refuse_indexed_copy(world, memory_of(from), name, false);
      operands.insert(operands.end(), {memory_of(from), memory_of(copy.to)});
      given.insert(given.end(), {from.spec(), copy.to.spec()});
      has_scattered = has_scattered || is_scattered(from) || is_scattered(copy.to);
    }
    check_specs(std::move(given));
    plan_or_bind(std::move(operands), has_scattered, kept, [&](PreparedCopies& fresh) {
      std::vector<Array> targets;
      for (std::size_t at = 0; at < copies.size(); ++at) {
        targets.push_back(memory_of(copies[at].to));
        fresh.add(with_memory(sources[at], fresh.operand(2 * at)),
                  with_memory(copies[at].to, fresh.operand(2 * at + 1)));
      }
      if (const auto shared = find_shared_elements(targets)) {
        fail(ErrorKind::value, operation,
             "copies {} and {} write to the same element; expected targets that are apart, or a "
             "Transfer for each",
             shared->first, shared->second);
      }
    });
  }

  void take_read(const Tensor& x, const Array& given, Description::Kept& kept) {
    const Array to = read->is_halo && !x.box()
                         ? Array::empty(read->box.shape, x.dtype(), world.device())
                         : given;
    refuse_indexed_copy(world, to, "the read", true);
    refuse_indexed_copy(world, memory_of(x), "the read", false);
    if (x.layout().pending() && find_shared_elements(std::vector{memory_of(x), to})) {
      fail(ErrorKind::value, runtime_of(x).communicator().operation(),
           "the target holds this rank's term of {}, which a run would replace by the reduced "
           "value; expected other memory, or a tensor without a pending reduction",
           to_string(x.layout()));
    }
    check_specs({x.spec(), Operand(to).spec()});
    plan_or_bind({memory_of(x), to}, is_scattered(x), kept, [&](PreparedCopies& fresh) {
      add_box_reads(fresh, with_memory(x, fresh.operand(0)), read->box, fresh.operand(1),
                    read->edges);
    });
  }

  static std::shared_ptr<State> of_read(const Tensor& x, const Array& to, const Box& box,
                                        const Edges& edges, bool is_halo) {
    Description::Kept kept;
    const auto call = [&](Description& description) { describe_read(x, edges, kept)(description); };
    return runtime_of(x).collective("transfer", call, [&] {
      auto state = std::make_shared<State>(State{x.world(), Read{box, edges, is_halo}});
      state->take_read(x, to, kept);
      return state;
    });
  }
};

Transfer::Transfer(const Operand& from, const Tensor& to)
    : Transfer(runtime_of(to).collective(operation, "", [&] {
        return Transfer(to.world(), {Copy{from, to}});
      })) {}

Transfer::Transfer(const World& world, const std::vector<Copy>& copies) {
  Description::Kept kept;
  state_ = Runtime::of(world).collective(operation, describe_copies(copies, kept), [&] {
    auto state = std::make_shared<State>(State{world});
    state->take_copies(copies, kept);
    return state;
  });
}

void Transfer::bind(const std::vector<Copy>& copies) const {
  Description::Kept kept;
  Runtime::of(state_->world).collective("bind", describe_copies(copies, kept), [&] {
    if (state_->read) {
      fail(ErrorKind::type, "bind", "got a tensor to write to; expected an array, as the box had");
    }
    state_->take_copies(copies, kept);
  });
}

void Transfer::bind(const Operand& from, const Operand& to) const {
  const World& world = state_->world;
  Runtime::of(world).collective("bind", "", [&] {
    const Operand& tensor = state_->read ? from : to;
    if (!runtime_of(tensor)) {
      fail(ErrorKind::type, "bind", "got {} as the {}; expected a Tensor, as it was",
           to_string(tensor), state_->read ? "source" : "target");
    }
    const Tensor x = as_tensor(world, tensor.spec().layout()->mesh(), tensor);
    if (!state_->read) return bind({Copy{from, x}});
    Description::Kept kept;
    Runtime::of(world).collective("bind", describe_read(from, state_->read->edges, kept), [&] {
      state_->take_read(x, local_array("bind", to, "expected an array, as the box had"), kept);
    });
  });
}

Transfer Transfer::box(const Tensor& x, const Box& box, const Array& to, const Edges& edges) {
  return Transfer(State::of_read(x, to, box, edges, false));
}

Transfer Transfer::halo(const Tensor& x, const Shape& widths, const Array& padded,
                        const Edges& edges) {
  return runtime_of(x).collective("halo", describe("widths ", widths), [&] {
    return Transfer(State::of_read(x, padded, grown(x, widths), edges, true));
  });
}

void Transfer::run() const { state_->prepared->run(); }

Array read_box(const Tensor& x, const Box& box, const Edges& edges) {
  return runtime_of(x).collective("read_box", "", [&] {
    Edges filled = edges;
    for (auto& edge : filled) {
      if (auto* fixed = std::get_if<Fixed>(&edge); fixed != nullptr && !fixed->value)
        edge = Fixed{0};
    }
    check_box(x, box, filled);
    Array result = Array::empty(box.shape, x.dtype(), x.world().device());
    Tensor once = x;  // For a single run, a copy that indexing made is as good as any tensor.
    TensorAccess::piece(once) = ArrayAccess::with_copy_kind(memory_of(x), CopyKind::other);
    Transfer::box(once, box, result, filled).run();
    return result;
  });
}

}  // namespace shardex
