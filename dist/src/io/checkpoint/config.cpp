#include "dist/src/io/checkpoint/config.h"

#include <utility>

#include "mesh/src/fail.h"
#include "mesh/src/text.h"

namespace shardex::detail {
namespace {

// "text_config.n_head" is a setting of one part of the model, and "sizes.0" the first of a list.
const Json* setting_in(const Json& object, std::string_view name) {
  if (object.IsArray() && name.size() == 1) {
    const auto at = static_cast<unsigned>(name[0] - '0');
    return at < 10 && at < object.Size() ? &object[at] : nullptr;
  }
  const Json* value = member_of(object, name);
  const std::size_t dot = name.find('.');
  if (value != nullptr || dot == std::string_view::npos) return value;
  const Json* part = member_of(object, name.substr(0, dot));
  return part == nullptr ? nullptr : setting_in(*part, name.substr(dot + 1));
}

}  // namespace

Config::Config(const Catalog& source, const std::string& path, const Budget& budget)
    : used_(source.settings), path_(path), budget_(budget) {
  if (path.empty()) {
    path_ = path_in(is_folder(source.path) ? source.path : folder_of(source.path), config_name);
  } else {
    json_ = read_json(path, budget);
  }
}

const Json& Config::json() {
  if (!json_) json_ = is_present(path_) ? read_json(path_, budget_) : JsonDocument();
  return *json_;
}

std::string Config::rules_for(const std::string& rules) {
  if (rules != "auto") return rules;
  const Json* type = member_of(json(), "model_type");
  if (type != nullptr && shipped_rules().contains(string_in(*type))) return string_in(*type);
  const std::string found = json().IsNull()   ? fmt::format("there is no '{}'", path_)
                            : type == nullptr ? fmt::format("'{}' has none", path_)
                                              : fmt::format("'{}' has {}", path_, brief(*type));
  fail(ErrorKind::value, "split",
       "the rules auto go by the model_type of a config, and {}; expected one of {}, or else name "
       "the rules",
       found, shipped_rule_names());
}

std::optional<std::int64_t> Config::find(const Quantity& quantity) {
  if (quantity.settings.empty()) return quantity.number;
  for (const std::string& name : quantity.settings) {
    const Json* value = setting_in(json(), name);
    if (value != nullptr && !value->IsNull()) {
      if (!value->IsInt64() || value->GetInt64() < 1) {
        fail(ErrorKind::value, "split", "{} is {} in '{}'; expected a whole number from 1 up",
             shown(name), brief(*value), path_);
      }
      used_[name] = value->GetInt64();
    }
    if (used_.contains(name)) return used_[name];
  }
  return std::nullopt;
}

std::int64_t Config::at(const Quantity& quantity) {
  if (const std::optional<std::int64_t> value = find(quantity)) return *value;
  std::string hint;
  for (const std::string& name : quantity.settings) {
    if (!json_->IsObject()) break;
    for (const auto& [key, part] : std::as_const(*json_).GetObject()) {
      if (member_of(part, name) == nullptr) continue;
      hint += (hint.empty() ? ", or in rules of your own that of the right part: " : ", ") +
              shown(string_in(key) + "." + name);
    }
  }
  fail(ErrorKind::value, "split",
       "it needs the setting {}, {} '{}'; name a config file that has it{:.400}",
       join(quantity.settings, " or ", shown),
       json_->IsNull() ? "and there is no" : "which is not in", path_, hint);
}

}  // namespace shardex::detail
