// What release 0.2 adds for NumPy's rules, as a user would write it. For 4 ranks.
#include <shardex/shardex.h>

#include <vector>

namespace sx = shardex;

int main() {
  const sx::World world;
  const sx::Layout rows(sx::parse_mesh("4"), {3, 2}, {sx::Shard(0)});
  const sx::Tensor x = sx::arange(world, rows, sx::DType::float8_e4m3fn);
  const sx::Tensor element = x[{0, 1}];
  x.set({0, 1}, -2);
  const auto turn = [](const sx::Array& piece, const sx::Box&) { return piece.transpose(); };
  const sx::Tensor turned = sx::local_map(x, turn, sx::Placements{sx::Shard(1)});
  const sx::Tensor narrow = turned.astype(sx::DType::float8_e5m2);

  const bool is_copy = element.item().as<float>() == 1;
  const auto values = sx::collect(narrow).to_vector<float>();
  return is_copy && values == std::vector<float>{0, 2, 4, -2, 3, 5} ? 0 : 1;
}
