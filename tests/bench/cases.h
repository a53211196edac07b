#pragma once

#include <string>
#include <vector>

#include "shardex/dtype.h"
#include "shardex/shape.h"

/// What is timed, as data, so that the peers can be given the same work.
namespace shardex::bench {

enum class Action {
  read,        ///< `x[index]` into new memory.
  fill,        ///< `x[index] = 1`.
  write,       ///< `x[index] = v`.
  accumulate,  ///< `add.at(x, index, v)`.
  prepared,    ///< `y[...] = x[index]`, by a Transfer.
};

/// How the array in an index is drawn.
enum class Draw {
  none,
  mask,
  uniform,   ///< Positions anywhere on the axis.
  skewed,    ///< Positions crowded at its start: its length times a uniform number to the 8th.
  repeated,  ///< 16 different positions.
};

struct Case {
  std::string name;
  Action action = Action::read;
  DType dtype = DType::float32;
  Shape shape;
  /// Each piece is column-major.
  bool transposed = false;
  /// One placement for all ranks in a line, or two for a grid of them.
  std::string layout = "S0";
  /// Basic items, which the drawn array follows.
  std::string index;
  Draw draw = Draw::none;
  /// Of the drawn array. A mask of the whole shape has the layout of `x`; others are split evenly.
  Shape drawn_shape;
  double density = 0;
  /// Where a basic read puts its result.
  std::string to = "S0";
  /// How many steps are timed together.
  int steps = 1;
};

/// The workloads of training and inference. Lengths are divided by `shrink`.
[[nodiscard]] std::vector<Case> reference_cases(int shrink);
/// A wider search for cliffs.
[[nodiscard]] std::vector<Case> sweep_cases(int shrink);

/// One line.
[[nodiscard]] std::string to_json(const Case& work);

}  // namespace shardex::bench
