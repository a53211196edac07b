#include "tests/bench/work.h"

#include <algorithm>
#include <cmath>

#include "shardex/transfer.h"

namespace shardex::bench {
namespace {

// `draw` gets numbers from 0 to below 1, the same on every rank.
template <class T, class Draw>
Array random_array(const Shape& shape, Draw draw) {
  Array array = Array::empty(shape, dtype_of<T>());
  std::uint64_t state = sizeof(T);
  std::generate_n(static_cast<T*>(array.data()), array.size(), [&] {
    state = state * 6364136223846793005U + 1442695040888963407U;
    return static_cast<T>(draw(static_cast<double>(state >> 11) * 0x1p-53));
  });
  return array;
}

Array values(const Shape& shape, DType dtype) {
  return random_array<std::int16_t>(shape, [](double u) { return u * 250; }).astype(dtype);
}

Array drawn(const Case& work, std::int64_t length) {
  if (work.draw == Draw::mask) {
    return random_array<bool>(work.drawn_shape, [&](double u) { return u < work.density; });
  }
  return random_array<std::int64_t>(work.drawn_shape, [&](double u) {
    if (work.draw == Draw::repeated) u = std::floor(u * 16) / 16;
    return (work.draw == Draw::skewed ? std::pow(u, 8) : u) * static_cast<double>(length);
  });
}

Mesh mesh_for(const World& world, const Placements& placements) {
  const int ranks = world.size();
  if (placements.size() == 1) return {{"m", ranks}};
  const int rows = ranks % 2 == 0 && ranks > 2 ? 2 : 1;
  return {{"rows", rows}, {"columns", ranks / rows}};
}

}  // namespace

Work make_work(const World& world, const Case& work) {
  const Placements placements = parse_placements(work.layout);
  const Mesh mesh = mesh_for(world, placements);
  const Placements along_rows(placements.size(), Shard(0));
  const Array whole = values(work.shape, work.dtype);
  Tensor x = distribute(world, whole, mesh, placements);
  if (work.transposed) {
    x = from_local(world, x.local().transpose().copy().transpose(), mesh, placements);
  }

  std::vector<IndexItem> local;
  if (!work.index.empty()) local = parse_index(work.index).items();
  std::vector<IndexItem> spread = local;
  if (work.draw != Draw::none) {
    const Array array = drawn(work, work.shape[local.size()]);
    const bool like_x = array.shape() == work.shape;
    local.emplace_back(array);
    spread.emplace_back(distribute(world, array, mesh, like_x ? placements : along_rows));
  }
  const Index index(std::move(spread));
  const Array selected = whole[Index(local)];

  if (work.action == Action::read && work.draw != Draw::none) {
    return {[=] { return x[index]; }, selected};
  }
  if (work.action == Action::read) {
    return {[=, to = parse_placements(work.to)] { return x[index].reshard(to); }, selected};
  }
  if (work.action == Action::prepared) {
    const Tensor y =
        zeros(world, Layout(mesh, selected.shape(), parse_placements(work.to)), x.dtype());
    return {[=, transfer = Transfer(x[index], y)] { return transfer.run(), y; }, selected};
  }
  Operand value = 1;
  Operand placed = 1;
  if (work.action != Action::fill) {
    const Array array = values(selected.shape(), work.dtype);
    value = array;
    placed = work.draw == Draw::none ? Operand(array.to(world.device()))
                                     : Operand(distribute(world, array, mesh, along_rows));
  }
  if (work.action == Action::accumulate) {
    whole.accumulate(Index(local), value);
    return {[=] { return x.accumulate(index, placed), x; }, whole};
  }
  whole.set(Index(local), value);
  return {[=] { return x.set(index, placed), x; }, whole};
}

}  // namespace shardex::bench
