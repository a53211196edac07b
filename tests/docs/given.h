#pragma once

#include <unistd.h>

#include <cstdio>
#include <iostream>
#include <stdexcept>
#include <string>

#include "shardex/shardex.h"

namespace sx = shardex;

/// What the C++ examples of a page may use without making it.
struct Given {
  sx::World world;
  sx::Mesh mesh = sx::parse_mesh("2x2");
  sx::Tensor x =
      sx::arange(world, sx::Layout(mesh, {8, 8}, {sx::Shard(0), sx::Shard(1)}), sx::DType::float32);
  sx::Array m = sx::Array::arange({8}) > 2;

  /// From here on, what this rank prints goes to a file named after the block's line.
  void begin(int line) const {
    const std::string name = "printed." + std::to_string(line) + "." + std::to_string(world.rank());
    std::cout.flush();
    if (std::freopen(name.c_str(), "w", stdout) == nullptr) throw std::runtime_error(name);
  }
};

inline void run_main(int (*main)()) {
  if (main() != 0) throw std::runtime_error("the program failed");
}

template <class Page>
void run_page(const sx::World& world, const std::string& folder) {
  if (world.rank() == 0) std::cerr << "Running " << folder << ".md\n";
  if (::chdir(folder.c_str()) != 0) throw std::runtime_error(folder);
  Page{{world}}.run();
  if (::chdir("..") != 0) throw std::runtime_error(folder);
}
