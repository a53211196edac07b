// Saves x[1:, ::-2][m] of x.npy and m.npy as out.npy, on 4 ranks.
#include <shardex/shardex.h>

int main() {
  namespace sx = shardex;
  const sx::World world;
  const sx::Mesh mesh({{"dp", 2}, {"tp", 2}});
  const sx::Tensor x = sx::load(world, "x.npy", mesh, {sx::Shard(0), sx::Shard(1)});
  const sx::Array m = sx::load(world, "m.npy");
  sx::save(x[{sx::Slice{.start = 1}, sx::Slice{.step = -2}}][m], "out.npy");
}
