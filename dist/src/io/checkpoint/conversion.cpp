#include "dist/src/io/checkpoint/conversion.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include "dist/src/io/checkpoint/config.h"
#include "dist/src/io/checkpoint/dcp.h"
#include "dist/src/io/checkpoint/rule_cuts.h"
#include "dist/src/io/checkpoint/scales.h"
#include "dist/src/io/files/formats.h"
#include "mesh/src/fail.h"
#include "mesh/src/geometry.h"
#include "mesh/src/text.h"

namespace shardex::detail {
namespace {

void check_named(const Catalog& source, std::string_view operation) {
  if (source.kind != Catalog::Kind::npy) return;
  fail(ErrorKind::file, operation,
       "'{}' is a .npy file; expected safetensors or another file or folder of named tensors",
       source.path);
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
  // Tensors with heads are checked first. They set the size, so the error names the norm that does
  // not fit them.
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

}  // namespace shardex::detail
