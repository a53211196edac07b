#pragma once

#include <any>
#include <optional>
#include <string_view>
#include <vector>

#include "mesh/src/fail.h"
#include "ops/src/array/basic_view.h"
#include "shardex/elementwise.h"
#include "shardex/facts.h"

/// The few steps that every operation is made of. An operation is written once in these terms, and
/// engines run it on arrays or tensors, infer its result, or cost it.
namespace shardex::detail {

/// An operand or a result. Only the engine knows what `content` is.
struct Variable {
  DType dtype;
  SymbolicShape shape;
  std::any content;

  [[nodiscard]] int ndim() const { return static_cast<int>(shape.size()); }
};
using Variables = std::vector<Variable>;
using SymbolicView = ViewOf<Length>;

/// When a reshape shares memory, if the shards allow.
enum class Sharing { if_strided, if_row_major, never };

/// New memory that copies fill, each element once.
struct Joining {
  struct Copy {
    Variable from;  ///< It is cast, and broadcasts to its target.
    SymbolicView to;
  };

  SymbolicShape shape;
  DType dtype;
  /// The result has the placements of the first of these that has any, split evenly.
  Variables models;
  bool keeps_sizes = false;  ///< Whether it has that one's sizes too. It must have its shape.
  std::vector<Copy> copies = {};
};

/// Which entry of an axis each entry of a longer one takes.
struct AxisMap {
  /// NumPy's modes of `pad`, and `repeat`.
  enum class Mode { edge, wrap, reflect, symmetric, repeat };

  int axis;
  Mode mode;
  Length source_length;
  Length length;
  Length amount;  ///< The entries before the source's first, or the repeats of each.
};

class Engine {
 public:
  Engine() = default;
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  virtual ~Engine() = default;

  /// The name that errors give.
  std::string_view operation;
  template <class... Args>
  [[noreturn]] void refuse(ErrorKind kind, fmt::format_string<Args...> format,
                           Args&&... args) const {
    fail(kind, operation, format, std::forward<Args>(args)...);
  }

  // Questions about lengths, which in inference may have names. `proves` says whether a fact always
  // holds. `require` is false only if it cannot hold, and otherwise inference assumes it from then
  // on. `tidy` simplifies a length.

  [[nodiscard]] virtual bool proves(const Fact& fact) = 0;
  [[nodiscard]] virtual bool require_any(std::initializer_list<Fact> facts) = 0;
  [[nodiscard]] bool require(const Fact& fact) { return require_any({fact}); }
  [[nodiscard]] virtual Length tidy(const Length& length) = 0;

  /// A number or a local array.
  [[nodiscard]] virtual Variable literal(const Operand& value) = 0;
  /// The shape of `x`, as a local array.
  [[nodiscard]] virtual Variable lengths(const Variable& x) = 0;
  /// The value of one integer.
  [[nodiscard]] virtual Length integer(const Variable& x) = 0;
  /// Local positions in which `i` stands `counts[i]` times.
  [[nodiscard]] virtual Variable repetitions(const Variable& counts) = 0;
  /// 0, 1, 2 and so on along one axis of `x`, placed as that is. The other axes have length 1.
  [[nodiscard]] virtual Variable coordinates(const Variable& x, int axis) = 0;

  [[nodiscard]] virtual Variable view(const Variable& x, const SymbolicView& view) = 0;
  [[nodiscard]] virtual Variable broadcast(const Variable& x, const SymbolicShape& shape) = 0;
  [[nodiscard]] virtual Variable reshape(const Variable& x, const SymbolicShape& shape,
                                         Sharing sharing) = 0;
  [[nodiscard]] virtual Variable join(const Joining& joining) = 0;
  /// New memory, placed as a join is. The maps are in ascending order of axis.
  [[nodiscard]] virtual Variable remap(const Variable& x, const std::vector<AxisMap>& maps) = 0;

  [[nodiscard]] virtual Variable astype(const Variable& x, DType dtype) = 0;
  [[nodiscard]] virtual Variable apply(Operator op, const Variable& a, const Variable& b) = 0;
  [[nodiscard]] virtual Variable where(const Variable& condition, const Variable& a,
                                       const Variable& b) = 0;
  /// As `reduced`, with nothing left pending.
  [[nodiscard]] virtual Variable reduce(const Variable& x, ReduceOp op,
                                        const std::vector<int>& axes) = 0;

  /// `x[:, ..., :, arrays...]`, where the first array indexes `axis`.
  [[nodiscard]] virtual Variable select(const Variable& x, int axis, const Variables& arrays) = 0;
  /// `x[arrays...] = value`.
  virtual void put(const Variable& x, const Variables& arrays, const Variable& value) = 0;
  [[nodiscard]] virtual Variables nonzero(const Variable& x) = 0;
  [[nodiscard]] virtual Variable masked_select(const Variable& x, const Variable& mask) = 0;
  [[nodiscard]] virtual Variable gather_nd(const Variable& x, const Variable& index) = 0;
};

}  // namespace shardex::detail
