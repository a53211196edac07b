// Simplifying tries shorter expressions in the place of an atom, and keeps one if the result is
// provably the same: given S >= 1, `max(S - 1, 0)` becomes `S - 1`. Most candidates fail at a few
// sample points, and need no proof.

#include <algorithm>

#include "ops/src/analysis/symbolic/polynomial.h"
#include "ops/src/analysis/symbolic/prover.h"
#include "shardex/error.h"

namespace shardex::detail {
namespace {

using Kind = Atom::Kind;

// What trying a candidate at the samples costs, for each of its tokens.
constexpr std::int64_t sampling_effort = 100;
constexpr int most_simplified_tokens = 2000;

// With the rest of a sum taken into a min or a max where that is shorter: S - min(S, 1) becomes
// max(S - 1, 0).
Length absorbed(const Length& length) {
  const Length sum = map_atoms(length, [](const Factor& atom) {
    if (atom->kind == Kind::name) return product_of({atom});
    return combine(atom->kind, absorbed(atom->a), absorbed(atom->b));
  });
  Length best = sum;
  for (const auto& [coefficient, factors] : terms_of(sum)) {
    const Atom& atom = *factors[0];
    if (factors.size() > 1 || !atom.is_choice()) continue;
    const Length rest = sum - product_of(factors, coefficient);
    const Length inside =
        combine((atom.kind == Kind::min) == (coefficient > 0) ? Kind::min : Kind::max,
                rest + atom.a * coefficient, rest + atom.b * coefficient);
    if (size_of(inside) < size_of(best)) best = inside;
  }
  return best;
}

class Simplifier {
 public:
  Simplifier(const Constraints& known, const Length& length)
      : known_(linked(known, name_bits(length))), best_(length) {}

  // Whether it found something shorter.
  bool improve() {
    for (const Factor& atom : atoms_of(best_)) {
      for (const Length& substitute : substitutes(atom)) {
        const auto make = [&] { return replaced(best_, *atom, substitute); };
        if (attempt(make, atom->kind != Kind::name)) return true;
      }
    }
    return attempt([&] { return absorbed(best_); }, false);
  }

  [[nodiscard]] const Length& best() const { return best_; }

 private:
  [[nodiscard]] std::vector<Length> substitutes(const Factor& atom) const {
    if (atom->is_choice()) return {atom->b, atom->a};
    if (atom->kind == Kind::quotient) return {0, 1};
    // What a name is said to equal.
    std::vector<Length> result;
    for (const Length& constraint : known_) {
      const auto is_name = [&](const Term& term) {
        return term.coefficient == -1 && compare(term.factors, {atom}) == 0;
      };
      if (std::ranges::any_of(terms_of(constraint), is_name) &&
          std::ranges::count(known_, -constraint) > 0) {
        result.push_back(constraint + product_of({atom}));
      }
    }
    return result;
  }

  template <class Make>
  bool attempt(Make make, bool needs_proof) {
    try {
      const Length candidate = make();
      if (size_of(candidate) >= size_of(best_) || (needs_proof && !equals(candidate))) return false;
      best_ = candidate;
      return true;
    } catch (const Error&) {
      return false;  // It overflows, or divides by 0.
    }
  }

  bool equals(const Length& candidate) {
    if (effort_.spent()) return false;
    effort_.left -= sampling_effort * size_of(best_);
    const Length difference = candidate - best_;
    const Constraints more{difference - 1};
    const Constraints less{-difference - 1};
    if (holds_at_a_sample(known_, more) || holds_at_a_sample(known_, less)) return false;
    return !may_hold(known_, less, effort_) && !may_hold(known_, more, effort_) &&
           !may_divide_by_zero(candidate);
  }

  // k * (S // max(k, 1)) must keep its max, although the quotient does not matter where k is 0.
  [[nodiscard]] bool may_divide_by_zero(const Length& candidate) {
    const Factors old = atoms_of(best_);
    return std::ranges::any_of(atoms_of(candidate), [&](const Factor& atom) {
      const auto divides_alike = [&](const Factor& other) {
        return other->kind == Kind::quotient && other->b == atom->b;
      };
      return atom->kind == Kind::quotient && std::ranges::none_of(old, divides_alike) &&
             may_hold(known_, {atom->b, -atom->b}, effort_);
    });
  }

  Constraints known_;
  Length best_;
  Effort effort_;
};

}  // namespace

Length simplified(const Constraints& known, const Length& length) {
  if (terms_of(length).empty() || size_of(length) > most_simplified_tokens) return length;
  Simplifier simplifier(known, length);
  try {
    while (simplifier.improve()) continue;
  } catch (const Error&) {
    // A fact at the edge of 64 bits. What has been found so far stands.
  }
  return simplifier.best();
}

}  // namespace shardex::detail
