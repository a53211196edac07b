// Saving and loading the tensors that ranks hold.
#include <algorithm>
#include <array>
#include <set>

#include "dist/src/io/checkpoint/dcp.h"
#include "dist/src/io/checkpoint/destinations.h"
#include "dist/src/io/checkpoint/loading.h"
#include "dist/src/io/checkpoint/writer.h"
#include "dist/src/io/files/formats.h"
#include "dist/src/io/files/whole.h"
#include "dist/src/tensor/redistribute.h"
#include "dist/src/tensor/tensor_access.h"
#include "mesh/src/fail.h"
#include "mesh/src/geometry.h"
#include "mesh/src/split.h"
#include "mesh/src/text.h"
#include "ops/src/array/views.h"

namespace shardex {
namespace detail {
namespace {

// Those that safetensors defines. Its readers refuse a whole file that has any other.
constexpr std::array<std::string_view, 5> float8_formats{"F8_E4M3", "F8_E4M3FNUZ", "F8_E5M2",
                                                         "F8_E5M2FNUZ", "F8_E8M0"};

Head head_in(const TensorSet& set, const std::string& name, const Tensor& x) {
  Head head = head_of(name, x.dtype(), x.shape());
  const auto format = set.stored_as.find(name);
  if (format == set.stored_as.end() || format->second == head.format) return head;
  if (x.dtype() != DType::uint8 || std::ranges::count(float8_formats, format->second) == 0) {
    fail(ErrorKind::type, "save",
         "cannot store tensor {} of {} as {}; expected uint8, and one of {}", shown(name),
         to_string(x.dtype()), shown(format->second),
         join(float8_formats, ", ", [](std::string_view known) { return std::string(known); }));
  }
  return head_of(name, format->second, x.shape(), head.nbytes());
}

// False if they are more than a cut may have.
bool add_segments(Cut& cut, const std::vector<Segment>& segments) {
  for (const Segment& segment : segments) {
    if (segment.parts.empty()) cut.segments.push_back({segment.length});
    for (std::int64_t at = 0; !segment.parts.empty() && at < segment.count; ++at) {
      if (!add_segments(cut, segment.parts)) return false;
    }
  }
  return cut.segments.size() <= most_segments;
}

// For a later split without rules: along the first axis that is sharded, in its segments.
Cut cut_like(const Layout& layout) {
  for (int axis = 0; axis < layout.ndim(); ++axis) {
    const Split& split = splits_of(layout)[axis];
    if (!split.sharded()) continue;
    Cut cut{axis};
    const bool has_few = add_segments(cut, split.placement(axis, layout.mesh()).segments);
    return has_few && !cut.segments.empty() ? cut : Cut{axis, {{split.length}}};
  }
  return {};
}

// A chunk for each box that ranks hold, in the file of the first one that holds it.
std::vector<StoredChunk> chunks_of(const Layout& layout) {
  std::vector<StoredChunk> chunks;
  std::set<Shape> corners;
  for (const int rank : layout.mesh().ranks()) {
    for (const Box& box : layout.boxes(rank)) {
      if (product(box.shape) > 0 && corners.insert(box.offset).second)
        chunks.push_back({box, rank});
    }
  }
  if (chunks.empty()) chunks.push_back({{Shape(layout.ndim(), 0), layout.shape()}});
  return chunks;
}

// Gives a file to each rank that has a chunk, and numbers the files instead of the ranks.
void number_files(Catalog& catalog) {
  std::map<int, int> numbers;
  for (StoredTensor& tensor : catalog.tensors) {
    for (StoredChunk& chunk : tensor.chunks) {
      const auto [found, is_new] = numbers.emplace(chunk.file, catalog.files.size());
      if (is_new) catalog.files.push_back({dcp_file_name(chunk.file)});
      chunk.file = found->second;
    }
  }
}

void write_own_chunks(CatalogWriter& writer, const Catalog& catalog, std::size_t number,
                      const Tensor& x) {
  const int rank = x.world().rank();
  const std::string own = dcp_file_name(rank);
  const std::vector<StoredChunk>& chunks = catalog.tensors[number].chunks;
  for (int at = 0; at < std::ssize(chunks); ++at) {
    const Box& box = chunks[at].box;
    if (catalog.files[chunks[at].file].name != own || product(box.shape) == 0) continue;
    writer.write(number, at, {Shape(x.ndim(), 0), box.shape},
                 window(x.local(), box_in_piece(x.layout(), rank, box)));
  }
}

Catalog catalog_for(const World& world, const TensorSet& set, const std::string& path,
                    bool is_dcp) {
  const bool single = names_safetensors(path);
  Catalog catalog = single   ? Catalog{Catalog::Kind::safetensors, path, {{name_of(path)}}}
                    : is_dcp ? Catalog{Catalog::Kind::dcp, path}
                             : split_catalog(path, world.size());
  catalog.metadata = set.metadata;
  for (const auto& [name, format] : set.stored_as) {
    if (set.tensors.contains(name)) continue;
    fail(ErrorKind::value, "save", "got stored_as for {}; expected the name of one of the tensors",
         shown(name));
  }
  for (const auto& [name, x] : set.tensors) {
    if (x.world() != world) {
      fail(ErrorKind::value, "save", "tensor {} is of another World; expected one", shown(name));
    }
    const Head head = head_in(set, name, x);
    if (single) {
      catalog.tensors.emplace_back(head, 0);
      continue;
    }
    const Layout layout = settled(x.layout());
    if (is_dcp) {
      catalog.tensors.emplace_back(head, chunks_of(layout));
      continue;
    }
    catalog.tensors.emplace_back(
        head, Partition(x.shape(), cut_like(layout), world.size(), {layout}), world.size());
  }
  number_files(catalog);
  return catalog;
}

}  // namespace
}  // namespace detail

void save_checkpoint(const World& world, const TensorSet& set, const std::string& path,
                     const CheckpointOptions& options) {
  detail::Runtime& runtime = detail::Runtime::of(world);
  // Ranks that differ in a tensor would leave holes in a shared file.
  const auto call = [&](detail::Description& description) {
    description.add(set.tensors.size(), " tensors to '", path, options.dry_run ? "', dry" : "'");
    if (options.format != "safetensors") description.add(" as ", options.format);
    for (const auto& [name, x] : set.tensors) description.add(", ", name, ": ", x);
  };
  runtime.collective("save", call, [&] {
    const bool is_dcp = detail::asks_for_dcp("save", options.format, path);
    detail::Catalog catalog = detail::catalog_for(world, set, path, is_dcp);
    if (world.rank() == 0) detail::check_destination(catalog);
    runtime.agree();
    if (catalog.kind != detail::Catalog::Kind::split) detail::inherit_from_old_file(catalog);
    if (options.dry_run) {
      (void)detail::lay_out(catalog);
      return;
    }
    detail::CatalogWriter writer(world, catalog, options.sync, detail::process_readers());
    if (world.rank() == 0) writer.carry({}, {});
    // Ranks do not wait for each other between tensors, since they may hold different ones.
    Progress progress;
    for (const auto& [name, x] : set.tensors) progress.bytes_total += x.nbytes();
    std::size_t number = 0;
    for (const auto& [name, x] : set.tensors) {
      if (options.progress) options.progress(progress);
      if (catalog.kind == detail::Catalog::Kind::safetensors) {
        detail::write_whole(&writer.file(0), *catalog.tensors[number].piece(0), x);
      } else if (is_dcp) {
        detail::write_own_chunks(writer, catalog, number, detail::settled(x));
      } else if (const Tensor value = detail::settled(x); detail::stored_box(value)) {
        writer.write(number, world.rank(), {Shape(x.ndim(), 0), value.local().shape()},
                     value.local());
      }
      progress.bytes_done += x.nbytes();
      ++number;
    }
    runtime.agree();
    if (options.progress) options.progress(progress);
    writer.commit();
  });
}

TensorSet load_checkpoint(const World& world, const std::string& path,
                          const std::function<std::optional<Layout>(const TensorInfo&)>& layout_of,
                          const CheckpointOptions& options) {
  detail::Runtime& runtime = detail::Runtime::of(world);
  return runtime.collective(
      "load", detail::describe("'", path, options.verify ? "'" : "', unverified"), [&] {
        detail::CatalogReader reader(detail::open_catalog(path));
        const detail::Catalog& catalog = reader.catalog();
        const detail::Readers readers = detail::readers_of(catalog);
        detail::agree_on(world, catalog);
        std::vector<const detail::StoredTensor*> wanted;
        std::vector<Layout> layouts;
        for (const detail::StoredTensor& tensor : catalog.tensors) {
          const std::optional<Layout> layout = layout_of(detail::info_of(catalog, tensor));
          if (!layout) continue;
          detail::check_loadable(catalog, tensor);
          if (layout->shape() != tensor.shape) {
            detail::fail(ErrorKind::value, "load",
                         "got the layout {} for tensor {} of '{}'; expected shape {}",
                         to_string(*layout), detail::shown(tensor.name), path,
                         to_string(tensor.shape));
          }
          runtime.agreement().note(tensor.name, to_string(*layout));
          wanted.push_back(&tensor);
          layouts.push_back(*layout);
        }
        detail::check_one_version(world, reader, wanted);
        // The layouts have been compared. This drops them, or every later step would hash them.
        runtime.agreement().note("load", "'" + path + "'");
        if (options.verify) detail::verify_tensors(world, reader, wanted, options);

        TensorSet set{.metadata = catalog.metadata};
        for (std::size_t at = 0; at < wanted.size(); ++at) {
          const detail::StoredTensor& tensor = *wanted[at];
          set.tensors.emplace(
              tensor.name,
              detail::read_tensor(world, reader, {"load", tensor, std::nullopt}, layouts[at]));
          if (tensor.type_name() != to_string(tensor.dtype))
            set.stored_as[tensor.name] = tensor.format;
        }
        reader.check_unchanged();
        detail::add_process_readers(readers);
        return set;
      });
}

}  // namespace shardex
