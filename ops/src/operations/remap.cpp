#include "ops/src/operations/remap.h"

#include <algorithm>

#include "mesh/src/geometry.h"
#include "ops/src/array/backend.h"
#include "ops/src/array/views.h"

namespace shardex::detail {
namespace {

using Stretches = std::vector<Split::Held>;

// An AxisMap of numbers.
class Mapping {
 public:
  explicit Mapping(const AxisMap& map)
      : mode_(map.mode),
        length_(map.source_length.number().value()),
        amount_(map.amount.number().value()),
        period_(mode_ == AxisMap::Mode::wrap      ? length_
                : mode_ == AxisMap::Mode::reflect ? std::max<std::int64_t>(2 * length_ - 2, 1)
                                                  : 2 * length_) {}

  [[nodiscard]] std::int64_t source(std::int64_t entry) const {
    if (mode_ == AxisMap::Mode::repeat) return entry / amount_;
    if (mode_ == AxisMap::Mode::edge)
      return std::clamp<std::int64_t>(entry - amount_, 0, length_ - 1);
    const std::int64_t at = phase(entry);
    return at < length_ ? at : period_ - at - (mode_ == AxisMap::Mode::symmetric ? 1 : 0);
  }

  // Disjoint and ascending.
  [[nodiscard]] Stretches sources(const Stretches& entries) const {
    Stretches found;
    for (auto [at, left] : entries) {
      for (left = is_periodic() ? std::min(left, period_) : left; left > 0;) {
        const Run run = run_at(at, left);
        const std::int64_t count = run.groups * run.each;
        const auto [low, high] = std::minmax({source(at), source(at + count - 1)});
        found.push_back({low, high + 1 - low});
        at += count;
        left -= count;
      }
    }
    std::ranges::sort(found, {}, &Split::Held::start);
    Stretches joined;
    for (const auto& [start, size] : found) {
      if (joined.empty() || start > joined.back().start + joined.back().size)
        joined.push_back({start, 0});
      joined.back().size = std::max(joined.back().size, start + size - joined.back().start);
    }
    return joined;
  }

  [[nodiscard]] bool only_shifts(const Stretches& entries) const {
    const auto [start, size] = entries.front();
    return entries.size() == 1 && source(start + size - 1) - source(start) == size - 1;
  }

  // Fills `to` with the entries from `first` on. `from` has the `needed` ones, and in both the
  // mapped axis is the first.
  void fill(const Array& to, std::int64_t first, const Array& from, const Stretches& needed) const {
    const std::int64_t size = to.shape()[0];
    for (std::int64_t done = 0; done < size;) {
      const std::int64_t left = size - done;
      if (is_periodic() && done >= period_) {  // What has been filled comes again.
        const std::int64_t each = std::min(left, period_);
        copy_groups(narrow(to, 0, done % period_, each), 0, 1,
                    narrow(to, 0, done, left / each * each), each);
        done += left / each * each;
        continue;
      }
      const Run run = run_at(first + done, is_periodic() ? std::min(left, period_ - done) : left);
      std::int64_t place = 0;
      for (const auto& [start, count] : needed) {
        place += std::clamp<std::int64_t>(source(first + done) - start, 0, count);
      }
      copy_groups(narrow(from, 0, place, 1), run.step, 0,
                  narrow(to, 0, done, run.groups * run.each), run.each);
      done += run.groups * run.each;
    }
  }

  [[nodiscard]] static std::int64_t total(const Stretches& stretches) {
    std::int64_t count = 0;
    for (const Split::Held& stretch : stretches) count += stretch.size;
    return count;
  }

 private:
  // Groups of entries that each take one source, which is `step` on from that of the last group.
  struct Run {
    std::int64_t groups;
    std::int64_t each;
    std::int64_t step;
  };

  [[nodiscard]] bool is_periodic() const {
    return mode_ != AxisMap::Mode::repeat && mode_ != AxisMap::Mode::edge;
  }

  [[nodiscard]] Run run_at(std::int64_t entry, std::int64_t most) const {
    if (mode_ == AxisMap::Mode::repeat) {
      const std::int64_t each = std::min(most, amount_ - entry % amount_);
      return {each == amount_ ? most / each : 1, each, 1};
    }
    const std::int64_t at = is_periodic() ? phase(entry) : entry - amount_;
    if (at < 0) return {1, std::min(most, -at), 0};
    if (at < length_) return {std::min(most, length_ - at), 1, 1};
    return is_periodic() ? Run{std::min(most, period_ - at), 1, -1} : Run{1, most, 0};
  }

  // Entry `j` of group `i` of `to` takes entry `i * outer + j * inner` of `from`.
  static void copy_groups(const Array& from, std::int64_t outer, std::int64_t inner,
                          const Array& to, std::int64_t each) {
    const auto grouped = [&](const Array& x, std::int64_t between, std::int64_t within) {
      const std::int64_t stride = x.strides()[0];
      return restride(x, 0, concat({to.shape()[0] / each, each}, tail(x.shape(), 1)),
                      concat({between * stride, within * stride}, tail(x.strides(), 1)));
    };
    Backend::of(to).copy(grouped(from, outer, inner), grouped(to, each, 1));
  }

  [[nodiscard]] std::int64_t phase(std::int64_t entry) const {
    const std::int64_t rest = (entry - amount_) % period_;
    return rest < 0 ? rest + period_ : rest;
  }

  AxisMap::Mode mode_;
  std::int64_t length_;
  std::int64_t amount_;
  std::int64_t period_;
};

// New memory with these entries of the mapped axis, of which `source` has the `needed` ones.
Array mapped(const Array& source, const AxisMap& map, const Stretches& entries,
             const Stretches& needed) {
  Shape shape = source.shape();
  shape[map.axis] = Mapping::total(entries);
  Array result = Array::empty(shape, source.dtype(), source.device());
  const std::vector<int> order = with_first({map.axis}, source.ndim());
  for (std::int64_t done = 0; const auto& [start, size] : entries) {
    Mapping(map).fill(narrow(result.transpose(order), 0, std::exchange(done, done + size), size),
                      start, source.transpose(order), needed);
  }
  return result;
}

void list_copies(Supply& supply, const std::vector<AxisMap>& maps) {
  const BasicView whole = BasicView::padded(supply.layout.shape(), supply.layout.ndim());
  supply.copies = {{whole, whole}};
  for (std::size_t at = 0; at < maps.size(); ++at) {
    const int axis = maps[at].axis;
    for (auto [from, to] : std::exchange(supply.copies, {})) {
      for (std::int64_t place = 0; const auto& [start, size] : supply.needed[at]) {
        from.axes[axis] = {axis, size, start};
        to.axes[axis] = {axis, size, std::exchange(place, place + size)};
        supply.copies.emplace_back(from, to);
      }
    }
  }
}

}  // namespace

SymbolicShape mapped_shape(SymbolicShape shape, const std::vector<AxisMap>& maps) {
  for (const AxisMap& map : maps) shape[map.axis] = map.length;
  return shape;
}

Array sources_of(const AxisMap& map) {
  AxisMap line = map;
  line.axis = 0;
  return remapped(Array::arange({map.source_length.number().value()}), {line});
}

void for_each_supply(const Layout& result, const std::vector<AxisMap>& maps,
                     const std::function<void(const Supply&)>& visit) {
  Shape counts;
  std::vector<Stripes> owners;
  for (const AxisMap& map : maps) {
    counts.push_back(splits_of(result)[map.axis].intervals());
    owners.push_back(splits_of(result)[map.axis].owners());
  }
  Shape coordinates(maps.size());
  do {
    std::vector<Split> splits = splits_of(result);
    Placements others = kinds_of(result);
    std::vector<Stretches> held(maps.size());
    std::vector<Stretches> needed;
    for (std::size_t at = 0; at < maps.size(); ++at) {
      for_each_stretch(owners[at], coordinates[at], [&](std::int64_t start, std::int64_t size) {
        held[at].push_back({start, size});
      });
      if (held[at].empty()) break;
      Split& split = splits[maps[at].axis];
      pin(others, result.mesh(), split, held[at][0].start);
      split = Split{Mapping::total(needed.emplace_back(Mapping(maps[at]).sources(held[at])))};
    }
    if (needed.size() < maps.size()) continue;
    Supply supply{assemble(result.mesh(), std::move(splits), std::move(others)),
                  std::move(held),
                  std::move(needed),
                  {}};
    list_copies(supply, maps);
    visit(supply);
  } while (advance(coordinates, counts));
}

Array spread(const Array& piece, const Supply& supply, const std::vector<AxisMap>& maps) {
  Array result = piece;
  for (std::size_t at = 0; at < maps.size(); ++at) {
    if (Mapping(maps[at]).only_shifts(supply.held[at])) continue;
    result = mapped(result, maps[at], supply.held[at], supply.needed[at]);
  }
  return result;
}

Array remapped(const Array& source, const std::vector<AxisMap>& maps) {
  Shape shape = source.shape();
  for (const AxisMap& map : maps) shape[map.axis] = map.length.number().value();
  if (element_count(shape) == 0) return Array::empty(shape, source.dtype(), source.device());
  Array result = maps.empty() ? source.copy() : source;
  for (const AxisMap& map : maps) {
    result = mapped(result, map, {{0, shape[map.axis]}}, {{0, source.shape()[map.axis]}});
  }
  return result;
}

}  // namespace shardex::detail
