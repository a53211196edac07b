// Runs a command if there is a GPU, and otherwise exits with the status that CTest shows as a skip.

#include <unistd.h>

#include <cstdio>

#include "shardex/device.h"
#include "shardex/error.h"

int main(int argc, char** argv) {
  if (shardex::Device::cuda_count() == 0) {
    try {
      (void)shardex::Device::cuda();
    } catch (const shardex::Error& error) {
      std::printf("skipped: %s\n", error.what());
      return 77;
    }
  }
  if (argc < 2) return 0;
  execvp(argv[1], argv + 1);
  std::perror(argv[1]);
  return 1;
}
