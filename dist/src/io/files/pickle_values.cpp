// Looking into a pickle that was read.
#include <fmt/core.h>

#include <array>

#include "dist/src/io/files/pickle.h"
#include "mesh/src/text.h"

namespace shardex::detail {

void Pickle::Value::refuse(std::string_view expected) const {
  constexpr std::array<std::string_view, 9> kinds{
      "None", "", "a string", "a float or bytes", "a list", "a dict", "", "", "a storage"};
  std::string found(kinds.at(static_cast<int>(kind())));
  if (found.empty())
    found = kind() == Kind::integer ? std::to_string(std::int64_t{slot_.number}) : shown(name());
  cannot(Access::read, pickle_->path_,
         fmt::format("its pickle has {}; expected {} there", found, expected));
}

const Pickle::Node& Pickle::Value::node(Kind kind, std::string_view expected) const {
  if (slot_.kind != kind) refuse(expected);
  return pickle_->nodes_[slot_.number];
}

Pickle::Value Pickle::Value::part(const Node& node, std::size_t at) const {
  return {*pickle_, pickle_->parts_[node.first + at]};
}

std::string_view Pickle::Value::bytes() const {
  const Node& text = node(kind(), "");
  return std::string_view(pickle_->texts_).substr(text.first, text.size);
}

std::int64_t Pickle::Value::integer() const {
  if (kind() != Kind::integer) refuse("an integer");
  return slot_.number;
}

std::size_t Pickle::Value::size() const {
  if (kind() == Kind::dict) return node(kind(), "").size / 2;
  return kind() == Kind::sequence ? node(kind(), "").size : 0;
}

std::int64_t Pickle::Value::count() const {
  if (kind() != Kind::integer || slot_.number < 0) refuse("a count");
  return slot_.number;
}

Shape Pickle::Value::counts() const {
  const Value list = name() == "torch.Size" ? arguments()[0] : *this;
  if (list.node(Kind::sequence, "a shape").size > max_axes) {
    refuse(fmt::format("at most {} axes", max_axes));
  }
  Shape counts;
  for (const Value& item : list.items()) counts.push_back(item.count());
  return counts;
}

std::string_view Pickle::Value::text() const {
  if (kind() != Kind::text) refuse("a string");
  return bytes();
}

std::vector<Pickle::Value> Pickle::Value::items() const {
  const Node& list = node(Kind::sequence, "a list");
  std::vector<Value> items;
  items.reserve(list.size);
  for (std::size_t at = 0; at < list.size; ++at) items.push_back(part(list, at));
  return items;
}

Pickle::Value Pickle::Value::operator[](std::size_t at) const {
  const Node& list = node(Kind::sequence, "a list");
  if (at >= list.size) refuse(fmt::format("one of {} items or more", at + 1));
  return part(list, at);
}

std::vector<std::pair<Pickle::Value, Pickle::Value>> Pickle::Value::entries() const {
  const Node& dict = node(Kind::dict, "a dict");
  std::vector<std::pair<Value, Value>> entries;
  entries.reserve(dict.size / 2);
  for (std::size_t at = 0; at < dict.size; at += 2) {
    entries.emplace_back(part(dict, at), part(dict, at + 1));
  }
  return entries;
}

// The parts of a call are the global, the arguments and the state.
std::string_view Pickle::Value::name() const {
  if (kind() == Kind::call) return part(node(Kind::call, ""), 0).bytes();
  return kind() == Kind::global ? bytes() : std::string_view();
}

Pickle::Value Pickle::Value::arguments() const {
  return part(node(kind() == Kind::reference ? Kind::reference : Kind::call, "a call"), 1);
}

Pickle::Value Pickle::Value::state() const { return part(node(Kind::call, "an object"), 2); }

Pickle::Value Pickle::Value::attribute(std::string_view name) const {
  constexpr std::size_t most_attributes = 64;
  if (state().size() > most_attributes) refuse("fewer attributes");
  for (const auto& [key, value] : state().entries()) {
    if (key.text() == name) return value;
  }
  return {*pickle_, {}};
}

}  // namespace shardex::detail
