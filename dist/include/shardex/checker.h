#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "shardex/infer.h"

namespace shardex {

/// Compares what was inferred with what really happens. A name is bound where it is first seen, and
/// keeps that value for the life of the Checker. A difference, or a fact that does not hold, throws
/// an Error of kind `mismatch`. With a Tensor among the operands, a call is collective.
class Checker {
 public:
  explicit Checker(Facts facts = {}, Bindings bindings = {})
      : facts_(std::move(facts)), bindings_(std::move(bindings)) {}

  /// Compares dtype, shape, mesh, placements and values. `label` names the operand in messages.
  void check(std::string_view label, const SymbolicSpec& inferred, const Operand& real);

  /// Infers an expression from `specs`, runs it on `operands`, and checks the inputs and every
  /// step, the counts of masks included. An operand without a spec is inferred as it is.
  Operand run(std::string_view expression, const SymbolicInputs& specs,
              const std::map<std::string, Operand>& operands);

  [[nodiscard]] const Bindings& bindings() const { return bindings_; }
  /// How many lengths, placements and values have been found right.
  [[nodiscard]] std::int64_t compared() const { return compared_; }
  /// What could not be compared: it is unknown, or has a name that nothing has bound.
  [[nodiscard]] std::vector<std::string> skipped() const;

 private:
  struct Claim {
    std::string what;
    Length inferred;
    std::int64_t real;
  };

  void compare(std::string_view label, const SymbolicSpec& inferred, const Operand& real);
  Operand trace_and_run(std::string_view expression, const SymbolicInputs& specs,
                        const std::map<std::string, Operand>& operands);
  void claim(std::string what, const Length& inferred, std::int64_t real);
  bool settle(const Claim& open);
  void check_facts(const Facts& facts) const;
  void check_placements(std::string_view label, const SymbolicSpec& inferred, const Layout& real);

  Facts facts_;
  Bindings bindings_;
  std::int64_t compared_ = 0;
  std::vector<Claim> open_;
  std::vector<std::string> skipped_;
};

}  // namespace shardex
