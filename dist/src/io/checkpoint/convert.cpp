// Splitting and merging are one copy, from a catalog to another. A task is a stretch of one tensor:
// it is read once, and each piece's share of it is one stretch of that piece's file.
#include <algorithm>
#include <cstring>

#include "dist/src/io/checkpoint/checksums.h"
#include "dist/src/io/checkpoint/conversion.h"
#include "dist/src/io/checkpoint/destinations.h"
#include "dist/src/io/checkpoint/round_robin.h"
#include "dist/src/io/checkpoint/writer.h"
#include "dist/src/tensor/serials.h"
#include "mesh/src/fail.h"
#include "mesh/src/geometry.h"
#include "mesh/src/text.h"
#include "ops/src/array/backend.h"
#include "ops/src/array/views.h"

namespace shardex {
namespace detail {
namespace {

// What a process takes before it holds any data: its code, MPI, and the buffers of the file layer.
constexpr std::int64_t base_bytes = std::int64_t{30} << 20;
// A task has one buffer to read into and one to assemble a share in. Reading may take two more.
constexpr std::int64_t buffers = 4;
constexpr std::int64_t least_task_bytes = 64 << 10;

std::int64_t tables_of(const Catalog& catalog) {
  std::int64_t bytes = 0;
  for (const StoredTensor& tensor : catalog.tensors) {
    bytes +=
        table_bytes(tensor.name, std::ssize(tensor.partition.layouts()), std::ssize(tensor.places));
    bytes += std::ssize(tensor.chunks) * chunk_table_bytes;
  }
  return bytes;
}

// Small tables are built under any cap, so that `task_bytes` can name the least that would do.
Budget budget_of(std::string_view operation, std::int64_t memory, std::int64_t spent = 0) {
  return {operation, std::max(memory, base_bytes + (1 << 20)), base_bytes + spent};
}

// More than a buffer of the file layer would only fall out of the cache.
std::int64_t task_bytes(std::string_view operation, std::size_t tensors, std::int64_t tables,
                        std::int64_t memory) {
  const std::int64_t fixed = base_bytes + tables;
  const std::int64_t least = fixed + buffers * least_task_bytes;
  if (memory < least) {
    fail(ErrorKind::value, operation,
         "got a memory cap of {} bytes; expected at least {} MiB, for the program and its tables "
         "of {} tensors",
         memory, ceil_div(least, 1 << 20), tensors);
  }
  return std::min((memory - fixed) / buffers, file_buffer_bytes);
}

class Copier {
 public:
  // `replaced` is a model that the output may replace only if it has the same data, or null.
  Copier(CatalogReader& reader, CatalogReader* replaced, CatalogWriter& writer,
         const Conversion& conversion, std::int64_t bytes)
      : reader_(reader),
        replaced_(replaced),
        writer_(writer),
        conversion_(conversion),
        input_(Array::empty({bytes}, DType::uint8)),
        output_(Array::empty({bytes}, DType::uint8)) {}

  // `box` may reach into the padding.
  void copy(std::size_t number, const Box& box) {
    const StoredTensor& tensor = conversion_.target.tensors[number];
    const Selection& selection = conversion_.selections[number];
    const Array data = carve(input_, 0, box.shape, tensor.dtype);
    const std::optional<Box> held = overlap(box, {Shape(box.shape.size(), 0), selection.shape()});
    if (held != box) std::fill_n(static_cast<char*>(data.data()), data.nbytes(), 0);
    if (held) selection.read(reader_, *held, window(data, relative_to(*held, box)));
    if (replaced_ != nullptr) compare(tensor.name, box, data);
    for (const Share& share : tensor.partition.targets(box)) {
      writer_.write(number, share.piece, share.hull, assembled(share, data, box));
    }
  }

 private:
  void compare(const std::string& name, const Box& box, const Array& data) const {
    const StoredTensor* tensor = find_tensor(replaced_->catalog(), name);
    if (tensor == nullptr) return;
    const Array old = carve(output_, 0, box.shape, data.dtype());
    replaced_->read(*tensor, box, old);
    if (std::memcmp(old.data(), data.data(), data.nbytes()) == 0) return;
    refuse_to_replace(conversion_.target, "its tensor " + shown(name) + " has other values");
  }

  [[nodiscard]] Array assembled(const Share& share, const Array& data, const Box& box) const {
    Array joined = carve(output_, 0, share.hull.shape, data.dtype());
    for (const Share::Block& block : share.blocks) {
      Array part = window(data, relative_to(block.in_tensor, box));
      if (share.blocks.size() == 1 && part.is_contiguous()) return part;
      Backend::of(part).copy(part, window(joined, relative_to(block.in_piece, share.hull)));
    }
    return joined;
  }

  CatalogReader& reader_;
  CatalogReader* replaced_;
  CatalogWriter& writer_;
  const Conversion& conversion_;
  Array input_;
  Array output_;
};

CheckpointInfo convert(const World& world, std::string_view operation, CatalogReader& reader,
                       Conversion conversion, const std::string& config,
                       const CheckpointOptions& options) {
  Catalog& target = conversion.target;
  target.skipped = reader.catalog().skipped;
  const std::vector<const StoredTensor*> tensors = all_tensors(reader.catalog());
  agree_on(world, reader.catalog());
  if (world.rank() == 0) check_destination(target);
  Runtime::of(world).agree();
  std::int64_t tables = tables_of(reader.catalog()) + tables_of(target);
  std::optional<CatalogReader> replaced;
  if (auto model = model_to_compare(target, budget_of(operation, options.memory, tables))) {
    tables += tables_of(replaced.emplace(std::move(*model)).catalog());
  }
  const std::int64_t bytes = task_bytes(operation, tensors.size(), tables, options.memory);
  if (options.dry_run) {
    (void)lay_out(target);
    return info_of(target);
  }
  check_one_version(world, reader, tensors);
  CatalogWriter writer(world, target, options.sync,
                       world.rank() == 0 ? readers_of(reader.catalog()) : Readers());
  if (world.rank() == 0 && target.kind != Catalog::Kind::safetensors) {
    writer.carry(companions_of(reader.catalog(), config),
                 budget_of(operation, options.memory, tables));
  }
  if (options.verify) verify_tensors(world, reader, tensors, options);

  std::int64_t total = 0;
  for (const StoredTensor& tensor : target.tensors) {
    total += product(tensor.partition.shape()) * item_size(tensor.dtype);
  }
  Copier copier(reader, replaced ? &*replaced : nullptr, writer, conversion, bytes);
  RoundRobin turns(world, Progress::Pass::writing, total, options);
  for (std::size_t number = 0; number < target.tensors.size(); ++number) {
    const int item = item_size(target.tensors[number].dtype);
    const auto in_order = [&](Shape axes) {
      if (conversion.selections[number].runs_by_columns()) std::ranges::reverse(axes);
      return axes;
    };
    const Chunks tasks(in_order(target.tensors[number].partition.shape()), bytes / item);
    for (std::int64_t task = 0; task < tasks.count(); ++task) {
      Box box = tasks[task];
      box = {in_order(std::move(box.offset)), in_order(std::move(box.shape))};
      if (turns.take(product(box.shape) * item)) copier.copy(number, box);
    }
  }
  turns.report();
  reader.check_unchanged();
  CheckpointInfo written = info_of(target);
  writer.commit();
  return written;
}

Catalog open_source(std::string_view operation, const std::string& source,
                    const CheckpointOptions& options) {
  Catalog catalog = open_catalog(source, {}, budget_of(operation, options.memory));
  keep_prefixed(catalog, options.prefix);
  return catalog;
}

auto describe_conversion(const std::string& source, const std::string& target,
                         const CheckpointOptions& options) {
  return [&](Description& description) {
    description.add("'", source, "' to '", target, "' in ", options.memory, " bytes",
                    options.verify ? "" : ", unverified", options.dry_run ? ", dry" : "");
    if (options.format != "safetensors") description.add(", as ", options.format);
  };
}

}  // namespace
}  // namespace detail

CheckpointInfo checkpoint_info(const std::string& path) {
  return detail::info_of(detail::open_catalog(path));
}

CheckpointInfo verify_checkpoint(const World& world, const std::string& path,
                                 const CheckpointOptions& options) {
  return detail::Runtime::of(world).collective("verify", detail::describe("'", path, "'"), [&] {
    detail::CatalogReader reader(detail::open_catalog(path));
    detail::agree_on(world, reader.catalog());
    const auto tensors = detail::all_tensors(reader.catalog());
    if (reader.catalog().has_checksums()) detail::check_one_version(world, reader, tensors);
    detail::verify_tensors(world, reader, tensors, options);
    reader.check_unchanged();
    return detail::info_of(reader.catalog());
  });
}

CheckpointInfo split_checkpoint(const World& world, const std::string& source,
                                const std::string& path, const SplitOptions& split,
                                const CheckpointOptions& options) {
  return detail::Runtime::of(world).collective(
      "split", detail::describe_conversion(source, path, options), [&] {
        detail::CatalogReader reader(detail::open_source("split", source, options));
        if (detail::asks_for_dcp("split", options.format, path)) {
          detail::fail(ErrorKind::value, "split",
                       "got the format dcp; expected safetensors, since PyTorch cuts a DCP as it "
                       "loads it, so use merge");
        }
        const detail::Budget left =
            detail::budget_of("split", options.memory, detail::tables_of(reader.catalog()));
        return detail::convert(world, "split", reader,
                               detail::plan_split(reader.catalog(), path, split, left),
                               split.config, options);
      });
}

CheckpointInfo merge_checkpoint(const World& world, const std::string& source,
                                const std::string& path, const MergeOptions& merge,
                                const CheckpointOptions& options) {
  return detail::Runtime::of(world).collective(
      "merge", detail::describe_conversion(source, path, options), [&] {
        detail::CatalogReader reader(detail::open_source("merge", source, options));
        const bool is_dcp = detail::asks_for_dcp("merge", options.format, path);
        return detail::convert(world, "merge", reader,
                               detail::plan_merge(reader.catalog(), path, merge, is_dcp), "",
                               options);
      });
}

}  // namespace shardex
