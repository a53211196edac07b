#include "dist/src/io/checkpoint/rule_cuts.h"

#include <algorithm>

#include "mesh/src/fail.h"
#include "mesh/src/geometry.h"
#include "mesh/src/text.h"

namespace shardex::detail {
namespace {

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

}  // namespace

const SplitRule* rule_for(const Head& tensor, const std::vector<SplitRule>& rules) {
  const auto found = std::find_if(rules.begin(), rules.end(),
                                  [&](const SplitRule& rule) { return rule.matches(tensor.name); });
  return found == rules.end() ? nullptr : &*found;
}

Cut::Segment segment_of(const SegmentRule& rule, Config& config) {
  Cut::Segment segment{.repeat = rule.repeat};
  if (rule.length) segment.length = config.at(*rule.length);
  if (rule.heads)
    segment.heads = rule.head_size ? config.find(*rule.heads) : config.at(*rule.heads);
  if (rule.groups) segment.groups = config.at(*rule.groups);
  return segment;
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

void SharedSizes::check(const std::string& name, const StoredTensor& tensor) {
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

void SharedSizes::compare(const std::string& name, const Head& tensor, std::int64_t value,
                          std::string_view unit) {
  const Size& size =
      sizes_.try_emplace(name, Size{value, "tensor " + shown(tensor.name)}).first->second;
  if (value == size.value) return;
  fail(ErrorKind::value, "split",
       "it has {} {}, but {} is {} by {}; expected a config that fits the model, and a model "
       "that the rules are meant for",
       value, unit, shown(name), size.value, size.source);
}

}  // namespace shardex::detail
