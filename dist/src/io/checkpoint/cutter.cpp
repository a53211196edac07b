#include "dist/src/io/checkpoint/cutter.h"

#include <algorithm>

#include "dist/src/io/checkpoint/rule_cuts.h"
#include "dist/src/io/checkpoint/scales.h"
#include "mesh/src/fail.h"
#include "mesh/src/geometry.h"
#include "mesh/src/text.h"

namespace shardex::detail {

struct Cutter::State {
  State(const std::string& source, const std::string& path)
      : config(Catalog{}, path, budget), rules(read_rules(config.rules_for(source), budget)) {}

  [[nodiscard]] const SplitRule& rule(int number) const {
    if (number >= std::ssize(rules)) number = scaled.at(number - rules.size()).rule;
    return number < 0 ? replicate : rules.at(number);
  }

  [[nodiscard]] Cut cut(int number, const std::string& name, const Shape& shape) {
    if (number >= std::ssize(rules)) {
      const Scaled& of = scaled.at(number - rules.size());
      return cut_of_scales(shape, of.weight, cut_of(rule(of.weight_rule), of.weight, config),
                           config);
    }
    if (!rule(number).scales) return cut_of(rule(number), shape, config);
    fail(ErrorKind::value, "sync", "it holds scales; expected the whole of them, and of {}",
         shown(weight_of_scales(name)));
  }

  struct Scaled {
    int rule;
    int weight_rule;
    Shape weight;

    bool operator==(const Scaled&) const = default;
  };

  Budget budget;
  Config config;
  std::vector<SplitRule> rules;
  std::vector<Scaled> scaled;  // Their numbers follow those of the rules.
  SharedSizes sizes{config};
  SplitRule replicate{"replication"};
};

Cutter::Cutter(const std::string& rules, const std::string& config)
    : state_(std::make_unique<State>(rules, config)) {}

Cutter::~Cutter() = default;

int Cutter::rule_of(const std::string& name) const {
  const SplitRule* rule = rule_for(Head{.name = name}, state_->rules);
  return rule == nullptr ? -1 : static_cast<int>(rule - state_->rules.data());
}

std::optional<std::string> Cutter::weight_of(int rule, const std::string& name) const {
  return state_->rule(rule).scales ? std::optional(weight_of_scales(name)) : std::nullopt;
}

int Cutter::with_weight(int rule, int weight_rule, const Shape& weight) {
  std::vector<State::Scaled>& scaled = state_->scaled;
  const State::Scaled wanted{rule, weight_rule, weight};
  const auto number = std::ranges::find(scaled, wanted) - scaled.begin();
  if (number == std::ssize(scaled)) scaled.push_back(wanted);
  return static_cast<int>(std::ssize(state_->rules) + number);
}

bool Cutter::applies(int rule) const {
  const SplitRule& found = state_->rule(rule);
  return rule >= 0 && !found.refusal && (!found.scales || rule >= std::ssize(state_->rules));
}

bool Cutter::pads(int rule) const { return state_->rule(rule).pad.has_value(); }

std::int64_t Cutter::multiple(int rule) const {
  const std::optional<Quantity>& pad = state_->rule(rule).pad;
  return pad ? state_->config.at(*pad) : 1;
}

std::optional<int> Cutter::axis(int rule) const { return state_->rule(rule).axis; }

Cutter::Result Cutter::cut(int number, const std::string& name, const Shape& shape, int pieces) {
  const SplitRule& rule = state_->rule(number);
  if (rule.refusal || rule.index) {
    fail(ErrorKind::value, "sync", "{} refuses tensor {}: {}", rule.label, shown(name),
         rule.refusal.value_or("it has an index; expected a view of the source instead"));
  }
  try {
    Cut cut = state_->cut(number, name, shape);
    cut.pad.reset();
    const StoredTensor tensor(head_of(name, DType::uint8, shape), Partition(shape, cut, pieces), 1);
    state_->sizes.check(rule.same_size, tensor);
    return {cut.axis, tensor.partition.layouts()};
  } catch (const Error& error) {
    fail(error.kind(), "sync", "{} does not fit tensor {}: {}", rule.label, shown(name),
         error.message());
  }
}

std::int64_t Cutter::whole_length(int rule, std::int64_t total, int pieces) {
  std::int64_t heads = 0;
  std::int64_t held = 0;
  for (const SegmentRule& written : state_->rule(rule).segments) {
    const Cut::Segment segment = segment_of(written, state_->config);
    if (!segment.heads || *segment.heads > total) return total;
    heads += *segment.heads;
    held += segment.repeat && pieces % *segment.heads == 0 ? pieces : *segment.heads;
  }
  return held > 0 && total % held == 0 ? total / held * heads : total;
}

}  // namespace shardex::detail
