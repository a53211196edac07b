#include "mesh/src/stripes.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "mesh/src/geometry.h"

namespace shardex::detail {
namespace {

Stripes reversed(const Stripes& stripes) {
  Stripes result;
  for (auto stripe = stripes.rbegin(); stripe != stripes.rend(); ++stripe) {
    result.push_back({stripe->length, stripe->owner, stripe->count, reversed(stripe->pattern)});
  }
  return result;
}

void add_slice(Stripes& out, std::span<const Stripe> stripes, std::int64_t start, std::int64_t step,
               std::int64_t count);

// A slice meets the repeats in the same way again after a cycle, which is worked out once.
void add_slice_of_repeats(Stripes& out, const Stripe& stripe, std::int64_t start, std::int64_t step,
                          std::int64_t count) {
  const auto unroll = [&](Stripes& to, std::int64_t left) {
    while (left > 0) {
      start %= stripe.length;
      const std::int64_t taken = std::min(left, ceil_div(stripe.length - start, step));
      add_slice(to, stripe.pattern, start, step, taken);
      left -= taken;
      start += taken * step;
    }
  };
  const std::int64_t phase = start % stripe.length;
  const std::int64_t head =
      phase < step ? 0 : std::min(count, ceil_div(stripe.length - phase, step));
  unroll(out, head);
  count -= head;
  const std::int64_t cycle = stripe.length / std::gcd(stripe.length, step);
  if (count >= cycle) {
    Stripes once;
    unroll(once, cycle);
    append(out, repeated(count / cycle, std::move(once)));
  }
  unroll(out, count % cycle);
}

void add_slice(Stripes& out, std::span<const Stripe> stripes, std::int64_t start, std::int64_t step,
               std::int64_t count) {
  for (const Stripe& stripe : stripes) {
    if (count == 0) return;
    const std::int64_t room = std::max<std::int64_t>(stripe.total() - start, 0);
    const std::int64_t taken = std::min(count, ceil_div(room, step));
    if (stripe.repeats()) {
      add_slice_of_repeats(out, stripe, start, step, taken);
    } else {
      append(out, {taken, stripe.owner});
    }
    count -= taken;
    start += taken * step - stripe.total();
  }
}

// A place within a stripe.
struct Cursor {
  const Stripe* stripe;
  std::int64_t at;

  [[nodiscard]] Stripes next(std::int64_t length) const {
    Stripes result;
    add_slice(result, {stripe, 1}, at, 1, length);
    return result;
  }
};

void add_overlay(Stripes& out, const Stripes& a, const Stripes& b, std::int64_t ways);

void add_overlay(Stripes& out, Cursor a, Cursor b, std::int64_t length, std::int64_t ways) {
  if (!a.stripe->repeats() || !b.stripe->repeats()) {
    const bool follows_a = a.stripe->repeats();
    const auto paired = [&](std::int64_t size, std::int64_t owner) {
      return Stripe{size,
                    follows_a ? owner * ways + b.stripe->owner : a.stripe->owner * ways + owner};
    };
    for (Stripe& stripe : substituted((follows_a ? a : b).next(length), paired)) {
      append(out, std::move(stripe));
    }
    return;
  }
  const Cursor& longer = a.stripe->length >= b.stripe->length ? a : b;
  const auto unroll = [&](Stripes& to, std::int64_t left) {
    while (left > 0) {
      const std::int64_t period = longer.stripe->length;
      const std::int64_t taken = std::min(left, period - longer.at % period);
      add_overlay(to, a.next(taken), b.next(taken), ways);
      left -= taken;
      a.at += taken;
      b.at += taken;
    }
  };
  const std::int64_t factor = a.stripe->length / std::gcd(a.stripe->length, b.stripe->length);
  if (factor <= length / b.stripe->length) {
    const std::int64_t cycle = factor * b.stripe->length;
    Stripes once;
    unroll(once, cycle);
    append(out, repeated(length / cycle, std::move(once)));
    a.at -= cycle;
    b.at -= cycle;
    length %= cycle;
  }
  unroll(out, length);
}

void add_overlay(Stripes& out, const Stripes& a, const Stripes& b, std::int64_t ways) {
  Cursor left{a.data(), 0};
  Cursor right{b.data(), 0};
  while (left.stripe != a.data() + a.size()) {
    const std::int64_t length =
        std::min(left.stripe->total() - left.at, right.stripe->total() - right.at);
    add_overlay(out, left, right, length, ways);
    for (Cursor* cursor : {&left, &right}) {
      cursor->at += length;
      if (cursor->at == cursor->stripe->total()) *cursor = {cursor->stripe + 1, 0};
    }
  }
}

// `visit(elements, owner)` for each stretch, with all its repeats at once.
template <class Visit>
void tally(const Stripes& stripes, std::int64_t times, const Visit& visit) {
  for (const Stripe& stripe : stripes) {
    stripe.repeats() ? tally(stripe.pattern, times * stripe.count, visit)
                     : visit(times * stripe.length, stripe.owner);
  }
}

// In one repeat.
std::int64_t owned_in(const Stripe& stripe, std::int64_t owner) {
  if (!stripe.repeats()) return stripe.owner == owner ? stripe.length : 0;
  return owned_before(stripe.pattern, owner, stripe.length);
}

void visit_stretches(const Stripes& stripes, std::int64_t owner, std::int64_t start,
                     const std::function<void(std::int64_t, std::int64_t)>& visit) {
  for (const Stripe& stripe : stripes) {
    const std::int64_t count = owned_in(stripe, owner) > 0 ? stripe.count : 0;
    for (std::int64_t at = 0; at < count; ++at) {
      stripe.repeats() ? visit_stretches(stripe.pattern, owner, start + at * stripe.length, visit)
                       : visit(start, stripe.length);
    }
    start += stripe.total();
  }
}

}  // namespace

void append(Stripes& stripes, Stripe stripe) {
  if (stripe.total() == 0) return;
  if (stripe.repeats() && (stripe.count == 1 || stripe.pattern.size() == 1)) {
    for (Stripe& inner : stripe.pattern) {
      inner.count *= stripe.count;
      append(stripes, std::move(inner));
    }
    return;
  }
  if (!stripe.repeats()) stripe.length *= std::exchange(stripe.count, 1);
  if (stripes.empty() || stripes.back().owner != stripe.owner ||
      stripes.back().pattern != stripe.pattern) {
    stripes.push_back(std::move(stripe));
  } else if (stripe.repeats()) {
    stripes.back().count += stripe.count;
  } else {
    stripes.back().length += stripe.length;
  }
}

Stripe repeated(std::int64_t count, Stripes pattern) {
  const std::int64_t length = length_of(pattern);
  return {length, 0, count, std::move(pattern)};
}

std::int64_t length_of(const Stripes& stripes) {
  std::int64_t length = 0;
  for (const Stripe& stripe : stripes) length += stripe.total();
  return length;
}

std::int64_t count_stretches(const Stripes& stripes) {
  std::int64_t count = 0;
  for (const Stripe& stripe : stripes) {
    count += stripe.repeats() ? stripe.count * count_stretches(stripe.pattern) : 1;
  }
  return count;
}

Stripes substituted(const Stripes& stripes,
                    const std::function<Stripe(std::int64_t, std::int64_t)>& replace) {
  Stripes result;
  for (const Stripe& stripe : stripes) {
    append(result, stripe.repeats() ? repeated(stripe.count, substituted(stripe.pattern, replace))
                                    : replace(stripe.length, stripe.owner));
  }
  return result;
}

Stripes sliced(const Stripes& stripes, std::int64_t start, std::int64_t step, std::int64_t count) {
  if (step < 0) return sliced(reversed(stripes), length_of(stripes) - 1 - start, -step, count);
  Stripes result;
  add_slice(result, stripes, start, step, count);
  return result;
}

Stripes overlaid(const Stripes& a, const Stripes& b, std::int64_t ways) {
  Stripes result;
  add_overlay(result, a, b, ways);
  return result;
}

std::int64_t count_alike(const Stripes& a, const Stripes& b, std::int64_t ways) {
  std::int64_t count = 0;
  tally(overlaid(a, b, ways), 1, [&](std::int64_t elements, std::int64_t pair) {
    if (pair / ways == pair % ways) count += elements;
  });
  return count;
}

std::int64_t owner_at(const Stripes& stripes, std::int64_t element) {
  auto stripe = stripes.begin();
  for (; element >= stripe->total(); ++stripe) element -= stripe->total();
  return stripe->repeats() ? owner_at(stripe->pattern, element % stripe->length) : stripe->owner;
}

std::int64_t owned_before(const Stripes& stripes, std::int64_t owner, std::int64_t end) {
  std::int64_t count = 0;
  for (const Stripe& stripe : stripes) {
    if (end >= stripe.length)
      count += std::min(stripe.count, end / stripe.length) * owned_in(stripe, owner);
    if (end >= stripe.total()) {
      end -= stripe.total();
    } else if (stripe.repeats()) {
      return count + owned_before(stripe.pattern, owner, end % stripe.length);
    } else {
      return count + (stripe.owner == owner ? end : 0);
    }
  }
  return count;
}

std::int64_t owned_element(const Stripes& stripes, std::int64_t owner, std::int64_t number) {
  std::int64_t start = 0;
  for (const Stripe& stripe : stripes) {
    const std::int64_t each = owned_in(stripe, owner);
    if (each > 0 && number < each * stripe.count) {
      return start + number / each * stripe.length +
             (stripe.repeats() ? owned_element(stripe.pattern, owner, number % each) : number);
    }
    number -= each * stripe.count;
    start += stripe.total();
  }
  return start;
}

Shape owned_counts(const Stripes& stripes, std::int64_t ways) {
  Shape counts(ways);
  tally(stripes, 1, [&](std::int64_t elements, std::int64_t owner) { counts[owner] += elements; });
  return counts;
}

bool keeps_strides(const Stripes& stripes, std::int64_t ways, std::int64_t start, std::int64_t step,
                   std::int64_t count) {
  if (count <= 2 || std::abs(step) == 1) return true;
  if (step < 0) return keeps_strides(stripes, ways, start + (count - 1) * step, -step, count);
  Stripes taken;  // Whose owner is 1.
  append(taken, repeated(count - 1, {{1, 1}, {step - 1, 0}}));
  append(taken, {1, 1});
  const Stripes both = overlaid(sliced(stripes, start, 1, length_of(taken)), taken, 2);
  const Shape counts = owned_counts(both, 2 * ways);
  for (std::int64_t owner = 0; owner < ways; ++owner) {
    const std::int64_t wanted = counts[2 * owner + 1];
    if (wanted <= 2) continue;
    const Stripes own = substituted(both, [&](std::int64_t length, std::int64_t pair) {
      return Stripe{pair / 2 == owner ? length : 0, pair % 2};
    });
    const std::int64_t first = owned_element(own, 1, 0);
    const std::int64_t stride = owned_element(own, 1, 1) - first;
    if (owned_before(sliced(own, first, stride, wanted), 1, wanted) != wanted) return false;
  }
  return true;
}

std::size_t segment_size(std::span<const Stripe> stripes, std::int64_t ways) {
  std::array<std::int64_t, 2> slopes{};
  for (std::size_t at = 0; at < stripes.size(); ++at) {
    if (stripes[at].repeats()) return at;
    if (at == 0) continue;
    const std::int64_t before = stripes[at - 1].owner;
    const std::int64_t owner = stripes[at].owner;
    const std::array rises{owner / ways - before / ways, owner % ways - before % ways};
    for (std::size_t side = 0; side < 2; ++side) {
      if (rises[side] * slopes[side] < 0) return at;
      if (rises[side] != 0) slopes[side] = rises[side];
    }
  }
  return stripes.size();
}

// Repeats that end and start with this owner meet, and count as one stretch.
void for_each_stretch(const Stripes& stripes, std::int64_t owner,
                      const std::function<void(std::int64_t, std::int64_t)>& visit) {
  std::int64_t begin = 0;
  std::int64_t end = 0;
  visit_stretches(stripes, owner, 0, [&](std::int64_t start, std::int64_t length) {
    if (start != end && end > begin) visit(begin, end - begin);
    if (start != end) begin = start;
    end = start + length;
  });
  if (end > begin) visit(begin, end - begin);
}

}  // namespace shardex::detail
