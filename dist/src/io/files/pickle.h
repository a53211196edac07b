#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "dist/src/io/files/budget.h"
#include "dist/src/io/files/contents.h"
#include "shardex/shape.h"

/// Python's pickles, in protocols 2 to 5, as data. Where Python would call a function or make an
/// object, this only notes the name and the arguments, so a pickle has no way to run code.
namespace shardex::detail {

class Pickle {
 public:
  enum class Kind : std::uint8_t {
    none,
    integer,  ///< Or a bool.
    text,
    other,     ///< A float, bytes, or an integer of over 60 bits.
    sequence,  ///< A list, a tuple or a set.
    dict,      ///< Or an OrderedDict.
    global,    ///< A class, a function or a constant, by name.
    call,      ///< Of a global.
    reference  ///< To something outside the pickle, by an ID.
  };
  class Value;
  /// Whether a pickle may name a global such as "torch.Size".
  using AllowList = bool (*)(std::string_view name);

  /// Reads the pickle that starts at `offset`. Throws if it names what is not allowed.
  Pickle(const Contents& contents, std::int64_t offset, AllowList allows, const Budget& budget);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  [[nodiscard]] Value root() const;
  /// The IDs of all its references.
  [[nodiscard]] std::vector<Value> references() const;
  /// The offset after it.
  [[nodiscard]] std::int64_t end() const { return end_; }
  /// An upper bound on the memory that it holds.
  [[nodiscard]] std::int64_t held() const { return held_; }

 private:
  class Machine;
  // These are small because the .metadata of a DCP has about 50 values for each chunk. `number` is
  // an integer itself, and for other kinds the place of a Node.
  struct Slot {
    Slot() : Slot(Kind::none, 0) {}
    Slot(Kind kind, std::int64_t number) : kind(kind), number(number) {}

    Kind kind : 4;
    std::int64_t number : 60;
  };
  // A stretch of `texts_` or of `parts_`.
  struct Node {
    std::uint32_t first = 0;
    std::uint32_t size = 0;
    std::uint32_t room = 0;
  };

  std::string path_;
  std::string texts_;
  std::deque<Slot> parts_;
  std::deque<Node> nodes_;
  std::vector<Slot> references_;
  Slot root_;
  std::int64_t end_ = 0;
  std::int64_t held_ = 0;
};

/// A part of a Pickle, which must outlive it. Values may contain themselves. Asking for what a
/// value is not throws a file Error.
class Pickle::Value {
 public:
  Value(const Pickle& pickle, Slot slot) : pickle_(&pickle), slot_(slot) {}

  [[nodiscard]] Kind kind() const { return slot_.kind; }
  [[nodiscard]] std::int64_t integer() const;
  /// An integer from 0 up.
  [[nodiscard]] std::int64_t count() const;
  /// A sequence of counts, or a torch.Size.
  [[nodiscard]] Shape counts() const;
  [[nodiscard]] std::string_view text() const;
  /// The number of items or entries, and 0 for a value that has none.
  [[nodiscard]] std::size_t size() const;
  [[nodiscard]] std::vector<Value> items() const;
  /// Item `at` of a sequence.
  [[nodiscard]] Value operator[](std::size_t at) const;
  [[nodiscard]] std::vector<std::pair<Value, Value>> entries() const;

  /// That of a global, or of the one that is called. Empty for anything else.
  [[nodiscard]] std::string_view name() const;
  /// Those of a call, or the ID of a reference.
  [[nodiscard]] Value arguments() const;
  /// What the result of a call is given afterwards; for most objects, a dict of their attributes.
  [[nodiscard]] Value state() const;
  /// An attribute of the result of a call. None if it has no such attribute.
  [[nodiscard]] Value attribute(std::string_view name) const;

  [[noreturn]] void refuse(std::string_view expected) const;

 private:
  friend class Machine;

  [[nodiscard]] const Node& node(Kind kind, std::string_view expected) const;
  [[nodiscard]] Value part(const Node& node, std::size_t at) const;
  [[nodiscard]] std::string_view bytes() const;

  const Pickle* pickle_;
  Slot slot_;
};

}  // namespace shardex::detail
