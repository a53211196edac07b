#include "shardex/world.h"

#include "dist/src/runtime.h"

namespace shardex {

World::World(const WorldOptions& options) : World(MPI_COMM_WORLD, options) {}

World::World(MPI_Comm communicator, const WorldOptions& options) {
  detail::Communicator::start_mpi();
  runtime_ = std::make_shared<detail::Runtime>(communicator, options);
}

int World::rank() const { return runtime_->rank(); }

int World::size() const { return runtime_->size(); }

const Device& World::device() const { return runtime_->device(); }

BytesSent World::bytes_sent() const { return runtime_->bytes_sent(); }

void World::together(std::string_view operation, const std::function<void()>& work) const {
  runtime_->collective(operation, "", work);
}

std::vector<std::int64_t> World::all_gather(const std::vector<std::int64_t>& values) const {
  return runtime_->collective("all_gather", std::to_string(values.size()) + " values",
                              [&] { return runtime_->all_gather(values); });
}

std::string World::broadcast(const std::string& text) const {
  std::string result = text;
  runtime_->communicator().set_operation("broadcast");
  runtime_->communicator().broadcast(result, 0, true);
  return result;
}

}  // namespace shardex
