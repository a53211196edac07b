#include "dist/src/io/checkpoint/cuts.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include "dist/src/io/checkpoint/config.h"
#include "dist/src/io/checkpoint/cutter.h"
#include "dist/src/io/checkpoint/dcp.h"
#include "dist/src/io/checkpoint/scales.h"
#include "dist/src/io/files/formats.h"
#include "mesh/src/fail.h"
#include "mesh/src/geometry.h"
#include "mesh/src/text.h"

namespace shardex::detail {
namespace {

// All but the length, if that is not given, and the heads that follow from it.
Cut::Segment segment_of(const SegmentRule& rule, Config& config) {
  Cut::Segment segment{.repeat = rule.repeat};
  if (rule.length) segment.length = config.at(*rule.length);
  if (rule.heads)
    segment.heads = rule.head_size ? config.find(*rule.heads) : config.at(*rule.heads);
  if (rule.groups) segment.groups = config.at(*rule.groups);
  return segment;
}

// Gives segments without a length their part of the axis: by their heads, or else equally.
void share_out(std::vector<Cut::Segment>& segments, std::int64_t length) {
  const bool by_heads = std::all_of(segments.begin(), segments.end(),
                                    [](const Cut::Segment& segment) { return segment.heads; });
  std::int64_t units = 0;
  bool overflows = false;
  for (const Cut::Segment& segment : segments) {
    overflows |= __builtin_add_overflow(units, by_heads ? *segment.heads : 1, &units);
  }
  if (overflows || length % units != 0) {
    fail(ErrorKind::value, "split",
         "got {} {} for a length of {}; expected a number that divides it", units,
         by_heads ? "heads in all" : "equal segments", length);
  }
  for (Cut::Segment& segment : segments)
    segment.length = length / units * (by_heads ? *segment.heads : 1);
}

Cut cut_of(const SplitRule& rule, const Shape& shape, Config& config) {
  if (!rule.axis) return {};
  Cut cut{checked_axis("split", *rule.axis, shape)};
  if (rule.pad) cut.pad = config.at(*rule.pad);
  std::size_t with_length = 0;
  for (const SegmentRule& segment : rule.segments) {
    cut.segments.push_back(segment_of(segment, config));
    with_length += segment.length ? 1 : 0;
  }
  if (with_length == 0) {
    share_out(cut.segments, shape[*cut.axis]);
  } else if (with_length != cut.segments.size()) {
    fail(ErrorKind::value, "split", "only some segments have a length; expected all or none");
  }
  for (std::size_t at = 0; at < cut.segments.size(); ++at) {
    Cut::Segment& segment = cut.segments[at];
    if (segment.heads || !rule.segments[at].head_size) continue;
    const std::int64_t size = config.at(*rule.segments[at].head_size);
    if (size < 1 || segment.length % size != 0) {
      fail(ErrorKind::value, "split",
           "got heads of size {} for a length of {}; expected a size that divides it{}", size,
           segment.length, rule.segments[at].heads ? ", or a config file that counts them" : "");
    }
    segment.heads = std::max<std::int64_t>(segment.length / size, 1);
  }
  return cut;
}

// Holds the tensors of rules with one `same_size` to one size: that of each head, and for a tensor
// without heads, that of all of it. So a wrong count of heads shows, even if it divides the axis.
class SharedSizes {
 public:
  explicit SharedSizes(Config& config) : config_(config) {}

  void check(const std::string& name, const StoredTensor& tensor) {
    if (name.empty()) return;
    if (!sizes_.contains(name)) {
      if (const auto setting = config_.find({0, {name}})) sizes_[name] = {*setting, "the config"};
    }
    const std::vector<Cut::Segment>& segments = tensor.partition.cut().segments;
    if (segments.empty()) compare(name, tensor, element_count(tensor.shape), "elements");
    for (const Cut::Segment& segment : segments) {
      compare(name, tensor, segment.length / segment.heads.value_or(1), "in each head");
    }
  }

 private:
  struct Size {
    std::int64_t value = 0;
    std::string origin;
  };

  void compare(const std::string& name, const Head& tensor, std::int64_t value,
               std::string_view unit) {
    const Size& size =
        sizes_.try_emplace(name, Size{value, "tensor " + shown(tensor.name)}).first->second;
    if (value == size.value) return;
    fail(ErrorKind::value, "split",
         "it has {} {}, but {} is {} by {}; expected a config that fits the model, and a model "
         "that the rules are meant for",
         value, unit, shown(name), size.value, size.origin);
  }

  Config& config_;
  std::map<std::string, Size> sizes_;
};

void check_named(const Catalog& source, std::string_view operation) {
  if (source.kind != Catalog::Kind::npy) return;
  fail(ErrorKind::file, operation,
       "'{}' is a .npy file; expected safetensors or another file or folder of named tensors",
       source.path);
}

// The first rule that matches, or none.
const SplitRule* rule_for(const Head& tensor, const std::vector<SplitRule>& rules) {
  const auto found = std::find_if(rules.begin(), rules.end(),
                                  [&](const SplitRule& rule) { return rule.matches(tensor.name); });
  return found == rules.end() ? nullptr : &*found;
}

// Names a tensor of each kind, so that many layers do not crowd out the rest.
void check_none_refused(const std::vector<SplitRule>& rules, const Catalog& source) {
  constexpr std::size_t most_shown = 12;
  const SplitRule* refusing = nullptr;
  std::map<std::string, std::string> by_kind;
  std::size_t count = 0;
  for (const Head& tensor : source.tensors) {
    const SplitRule* rule = rule_for(tensor, rules);
    if (rule == nullptr || !rule->refusal || (refusing != nullptr && rule != refusing)) continue;
    refusing = rule;
    ++count;
    std::string kind = tensor.name;
    std::erase_if(kind, [](unsigned char c) { return std::isdigit(c) != 0; });
    if (by_kind.size() < most_shown) by_kind.emplace(std::move(kind), tensor.name);
  }
  if (refusing == nullptr) return;
  const std::string reason = shown(*refusing->refusal);
  fail(ErrorKind::value, "split", "{} refuses tensor {}{} of '{}': {}", refusing->label,
       join(by_kind, ", ", [](const auto& one) { return shown(one.second); }),
       count > by_kind.size() ? fmt::format(" and {} more", count - by_kind.size()) : "",
       source.path, reason.substr(1, reason.size() - 2));
}

// A rule that applies to no tensor is a mistake, unless it is optional.
void check_all_apply(const std::vector<SplitRule>& rules, const Catalog& source) {
  std::set<const SplitRule*> applied;
  for (const Head& tensor : source.tensors) applied.insert(rule_for(tensor, rules));
  for (const SplitRule& rule : rules) {
    if (rule.optional || rule.refusal || applied.contains(&rule)) continue;
    for (const Head& tensor : source.tensors) {
      if (!rule.matches(tensor.name)) continue;
      fail(ErrorKind::value, "split",
           "{} never applies, since earlier rules take all that it matches, as {} takes {}; move "
           "it up, or make it \"optional\"",
           rule.label, rule_for(tensor, rules)->label, shown(tensor.name));
    }
    fail(ErrorKind::value, "split", "{} matches none of the {} tensors of '{}'{}", rule.label,
         source.tensors.size(), source.path,
         source.tensors.empty()
             ? ""
             : ", whose names are like " + shown(source.tensors[source.tensors.size() / 2].name));
  }
}

// The name of a weight sorts before that of its scales, so it has been cut.
Cut cut_with_weight(const Conversion& conversion, const Catalog& source, const Head& scales,
                    Config& config) {
  const std::string name = weight_of_scales(scales.name);
  const StoredTensor* weight = find_tensor(conversion.target, name);
  if (weight == nullptr) {
    fail(ErrorKind::value, "split", "it holds the scales of {}, and there is no such tensor",
         shown(name));
  }
  if (weight->shape != find_tensor(source, name)->shape) {
    fail(ErrorKind::value, "split",
         "an index cuts its weight; expected a rule with one for it too");
  }
  return cut_of_scales(scales.shape, weight->shape, weight->partition.cut(), config);
}

void add_cut(Conversion& conversion, const Catalog& source, const StoredTensor& tensor,
             const SplitRule& rule, Config& config) {
  if (tensor.opaque_bytes && (rule.axis || rule.index || rule.scales)) {
    fail(ErrorKind::type, "split", "it holds {}, which can only be copied whole", tensor.format);
  }
  const int pieces = static_cast<int>(conversion.target.files.size());
  const Shape& shape = conversion.selections.emplace_back("split", tensor, rule.index).shape();
  Head head = tensor;
  if (rule.index) head.shape = shape;
  const Cut cut = rule.scales ? cut_with_weight(conversion, source, tensor, config)
                              : cut_of(rule, shape, config);
  conversion.target.tensors.emplace_back(head, Partition(shape, cut, pieces), pieces);
}

// Runs `step`, whose errors do not know the rule or the tensor.
template <class Step>
void fitting(const SplitRule& rule, const Head& tensor, const Catalog& source, Step step) {
  try {
    step();
  } catch (const Error& error) {
    throw Error(error.kind(), "split",
                fmt::format("{} does not fit tensor {} of '{}': {}", rule.label, shown(tensor.name),
                            source.path, error.message()),
                std::errc{error.code().value()});
  }
}

}  // namespace

Conversion plan_split(const Catalog& source, const std::string& folder, const SplitOptions& options,
                      Budget budget) {
  check_named(source, "split");
  if (names_safetensors(folder)) {
    fail(ErrorKind::value, "split", "got '{}' for the pieces; expected a folder", folder);
  }
  Conversion conversion{split_catalog(folder, options.ranks)};
  Catalog& target = conversion.target;
  target.metadata = source.metadata;
  target.settings = source.settings;
  if (options.rules.empty()) {
    if (source.kind != Catalog::Kind::split) {
      fail(ErrorKind::value, "split",
           "'{}' is not a split folder, so it needs rules: auto, a JSON file, or one of {}",
           source.path, shipped_rule_names());
    }
    if (!options.config.empty()) {
      fail(ErrorKind::value, "split",
           "got the config '{}' and no rules, which alone would read it; expected both or neither",
           options.config);
    }
    for (const StoredTensor& tensor : source.tensors) {
      budget.spend(table_bytes(tensor.name, std::ssize(tensor.partition.layouts()), options.ranks),
                   folder);
      conversion.selections.emplace_back("split", tensor, std::nullopt);
      fitting(SplitRule{"the earlier cut"}, tensor, source, [&] {
        target.tensors.emplace_back(
            tensor, Partition(tensor.extent(), tensor.partition.cut(), options.ranks),
            options.ranks);
      });
    }
    return conversion;
  }

  Config config(source, options.config, budget);
  const std::vector<SplitRule> rules = read_rules(config.rules_for(options.rules), budget);
  check_none_refused(rules, source);
  check_all_apply(rules, source);
  SharedSizes sizes(config);
  const SplitRule replicate;
  std::vector<const SplitRule*> chosen;
  for (const StoredTensor& tensor : source.tensors) {
    const SplitRule* found = rule_for(tensor, rules);
    const SplitRule& rule = *chosen.emplace_back(found == nullptr ? &replicate : found);
    budget.spend(table_bytes(tensor.name, std::ssize(rule.segments), options.ranks), folder);
    fitting(rule, tensor, source, [&] { add_cut(conversion, source, tensor, rule, config); });
  }
  // Heads set the size, so that the error is about the norm that does not fit them.
  for (const bool is_cut : {true, false}) {
    for (std::size_t at = 0; at < chosen.size(); ++at) {
      const SplitRule& rule = *chosen[at];
      const StoredTensor& tensor = target.tensors[at];
      if (rule.axis.has_value() != is_cut) continue;
      fitting(rule, tensor, source, [&] { sizes.check(rule.same_size, tensor); });
    }
  }
  target.settings = config.used();
  return conversion;
}

Conversion plan_merge(const Catalog& source, const std::string& path, const MergeOptions& options,
                      bool is_dcp) {
  check_named(source, "merge");
  if (options.file_size < 1) {
    fail(ErrorKind::value, "merge", "got files of {} bytes; expected 1 or more", options.file_size);
  }
  const bool single = names_safetensors(path);
  Conversion conversion{{single ? Catalog::Kind::safetensors : Catalog::Kind::indexed, path}};
  Catalog& target = conversion.target;
  if (is_dcp) target.kind = Catalog::Kind::dcp;
  target.metadata = source.metadata;
  int file = 0;
  std::int64_t filled = 0;
  for (const StoredTensor& tensor : source.tensors) {
    if (!single && filled > 0 && tensor.nbytes() > options.file_size - filled) {
      ++file;
      filled = 0;
    }
    filled += tensor.nbytes();
    conversion.selections.emplace_back("merge", tensor, std::nullopt);
    if (is_dcp) {
      const Box whole{Shape(tensor.shape.size(), 0), tensor.shape};
      target.tensors.emplace_back(tensor, std::vector{StoredChunk{whole, file}});
    } else {
      target.tensors.emplace_back(tensor, file);
    }
  }
  for (int number = 1; number <= file + 1; ++number) {
    target.files.push_back(
        {single   ? name_of(path)
         : is_dcp ? dcp_file_name(number - 1)
                  : fmt::format("model-{:05}-of-{:05}.safetensors", number, file + 1)});
  }
  return conversion;
}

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
  std::function<void(const std::string&, const StoredTensor&)> check_size =
      std::bind_front(&SharedSizes::check, SharedSizes(config));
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
    state_->check_size(rule.same_size, tensor);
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
