#include "mesh/src/pairing.h"

#include <algorithm>

#include "mesh/src/fail.h"
#include "mesh/src/geometry.h"

namespace shardex::detail {
namespace {

// What one pairing takes of one axis.
struct AxisPairing {
  Split from;
  Split to;
  std::optional<Pairing::Stretch> stretch = {};
};

Split as_stored(Split split) {
  split.stripes.reset();
  return split;
}

// Lists the stretches of an axis on which both of two splits are intervals.
struct AxisPairer {
  const Split& from;
  const Split& to;
  Grouping grouping;
  std::vector<AxisPairing> pairings = {};

  void add(std::span<const Stripe> pairs, Pairing::Stretch stretch) {
    while (!pairs.empty()) {
      const std::span taken =
          pairs.first(std::max<std::size_t>(segment_size(pairs, to.intervals()), 1));
      taken[0].repeats() ? add_repeats(taken[0], stretch) : add_segment(taken, stretch);
      for (const Stripe& stripe : taken) stretch.offset += stripe.total();
      pairs = pairs.subspan(taken.size());
    }
  }

  void add_repeats(const Stripe& stripe, Pairing::Stretch stretch) {
    const bool together = grouping == Grouping::together;
    if (together) stretch.repeats.push_back({stripe.count, stripe.length});
    for (std::int64_t left = together ? 1 : stripe.count; left > 0; --left) {
      add(stripe.pattern, stretch);
      stretch.offset += stripe.length;
    }
  }

  void add_segment(std::span<const Stripe> pairs, const Pairing::Stretch& stretch) {
    Stripes senders;
    Stripes receivers;
    for (const Stripe& pair : pairs) {
      append(senders, {pair.length, pair.owner / to.intervals()});
      append(receivers, {pair.length, pair.owner % to.intervals()});
    }
    pairings.push_back({Split::owned_by(from.dims, from.intervals(), std::move(senders)),
                        Split::owned_by(to.dims, to.intervals(), std::move(receivers)), stretch});
  }
};

std::vector<AxisPairing> pairings_of(int axis, const Split& from, const Split& to,
                                     Grouping grouping) {
  const bool is_plain = !from.segmented() && !to.segmented();
  if (is_plain || from.length != to.length || (grouping == Grouping::together && from == to)) {
    return {{as_stored(from), as_stored(to)}};
  }
  AxisPairer pairer{from, to, grouping};
  pairer.add(overlaid(from.owners(), to.owners(), to.intervals()), {axis, 0, {}});
  return std::move(pairer.pairings);
}

}  // namespace

void for_each_pairing(const Layout& from, const Layout& to,
                      const std::function<void(const Pairing&)>& visit, Grouping grouping) {
  if ((!from.segmented() && !to.segmented()) || from.ndim() != to.ndim()) return visit({from, to});
  std::vector<std::vector<AxisPairing>> axes;
  Shape counts;
  for (int axis = 0; axis < to.ndim(); ++axis) {
    axes.push_back(pairings_of(axis, splits_of(from)[axis], splits_of(to)[axis], grouping));
    counts.push_back(std::ssize(axes.back()));
  }
  Shape at(axes.size());
  do {
    std::vector<Split> sources;
    std::vector<Split> targets;
    std::vector<Pairing::Stretch> stretches;
    for (std::size_t axis = 0; axis < axes.size(); ++axis) {
      const AxisPairing& one = axes[axis][at[axis]];
      if (one.stretch) {
        stretches.push_back(*one.stretch);
        for (const Pairing::Repeat& repeat : one.stretch->repeats) {
          sources.push_back(Split{repeat.count});
          targets.push_back(Split{repeat.count});
        }
      }
      sources.push_back(one.from);
      targets.push_back(one.to);
    }
    if (sources.size() > max_axes) {
      fail(ErrorKind::value, "plan",
           "got {} axes and levels of repeated segments together; expected at most {}",
           sources.size(), max_axes);
    }
    visit({with_splits(from, std::move(sources)), with_splits(to, std::move(targets)),
           std::move(stretches)});
  } while (advance(at, counts));
}

}  // namespace shardex::detail
