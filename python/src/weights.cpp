// Weight sync: rules for tensors in memory, the copies of a whole model, and the World of a link.

#include <nanobind/stl/array.h>
#include <nanobind/stl/pair.h>

#include <unordered_map>

#include "dist/src/io/checkpoint/cutter.h"
#include "dist/src/sync/sync.h"
#include "dist/src/world/join.h"
#include "mesh/src/split.h"
#include "python/src/bindings.h"

namespace shardex::python {
namespace {

using detail::Cutter;
using detail::SyncArrays;
using detail::SyncPlan;

std::string string_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
nb::bytes bytes_from(const std::string& text) { return nb::bytes(text.data(), text.size()); }

/// For each layout: its shape, mesh and placements, and the lengths of its pieces along the axis.
nb::tuple cut_tensor(Cutter& cutter, int rule, const std::string& name, const Shape& shape,
                     int pieces) {
  const Cutter::Result result = cutter.cut(rule, name, shape, pieces);
  nb::list segments;
  for (const Layout& layout : result.layouts) {
    Shape dims;
    for (const Mesh::Dim& dim : layout.mesh().dims()) dims.push_back(dim.size);
    Shape lengths;
    for (int piece = 0; result.axis && piece < pieces; ++piece) {
      lengths.push_back(detail::stored_box(layout, piece).value().shape[*result.axis]);
    }
    segments.append(nb::make_tuple(layout.shape(), dims, to_string(layout.placements()), lengths));
  }
  return nb::make_tuple(result.axis, segments);
}

/// The fields of `End` in _routes.py. The ranks of its mesh count from `first_rank`.
detail::SyncEnd sync_end_of(nb::handle fields, int first_rank) {
  const auto shape_at = [&](int field) { return nb::cast<Shape>(fields[field]); };
  std::vector<Mesh::Dim> dims;
  for (const int size : nb::cast<std::vector<int>>(fields[2])) dims.push_back({"", size});
  auto ranks = nb::cast<std::vector<int>>(fields[3]);
  for (int& rank : ranks) rank = rank >= 0 && rank < Mesh::max_size ? rank + first_rank : -1;
  return {Layout(Mesh(std::move(dims), std::move(ranks)), shape_at(1),
                 parse_placements(nb::cast<std::string>(fields[4]))),
          parse_dtype(nb::cast<std::string>(fields[0])),
          shape_at(7),
          shape_at(8),
          nb::cast<int>(fields[5]),
          shape_at(6)};
}

/// A plan as Python has resolved it.
struct SyncInput {
  /// `numbers` has four for each copy.
  SyncInput(const nb::list& ends, const std::vector<int>& numbers, int first_target_rank) {
    for (const nb::handle pair : ends) {
      const nb::object from = pair[0];
      routes.push_back({from.is_none() ? std::nullopt : std::optional(sync_end_of(from, 0)),
                        sync_end_of(nb::object(pair[1]), first_target_rank)});
    }
    for (std::size_t at = 0; at + 4 <= numbers.size(); at += 4) {
      copies.push_back({numbers[at], numbers[at + 1], numbers[at + 2], numbers[at + 3]});
    }
  }

  std::vector<detail::SyncRoute> routes;
  std::vector<detail::SyncCopy> copies;
};

SyncArrays sync_arrays_of(const nb::list& given) {
  SyncArrays arrays;
  for (const nb::handle array : given) {
    arrays.push_back(array.is_none() ? std::nullopt : std::optional(nb::cast<const Array&>(array)));
  }
  return arrays;
}

/// Pairs of tied arrays: a later one, and the first that has the same elements.
std::vector<std::pair<int, int>> find_ties(const nb::list& given) {
  const SyncArrays arrays = sync_arrays_of(given);
  std::unordered_map<const void*, int> by_address;
  std::vector<std::pair<int, int>> ties;
  for (int number = 0; number < std::ssize(arrays); ++number) {
    const std::optional<Array>& array = arrays[number];
    if (!array || array->size() == 0) continue;
    const int first = by_address.try_emplace(array->data(), number).first->second;
    if (first != number && arrays[first]->dtype() == array->dtype() &&
        arrays[first]->shape() == array->shape() && detail::same_elements(*arrays[first], *array)) {
      ties.emplace_back(number, first);
    }
  }
  return ties;
}

/// The bytes of each route, and for each batch its repeats and loads.
nb::tuple traffic_fields(const SyncPlan& plan, const SyncPlan::Traffic& traffic) {
  nb::list batches;
  for (std::size_t at = 0; at < plan.batches().size(); ++at) {
    batches.append(nb::make_tuple(plan.batches()[at].repeats, traffic.of_batches[at]));
  }
  return nb::make_tuple(traffic.of_routes, batches);
}

/// For benchmarks: one rank's planning of a job that does not exist, without any communication.
nb::tuple rehearse_sync(const SyncInput& input, int rank, const std::vector<int>& nodes,
                        std::int64_t room, const nb::list& sources, const nb::list& targets) {
  const auto plan =
      std::make_shared<SyncPlan>(input.routes, input.copies, static_cast<int>(nodes.size()), room);
  detail::SyncStaging staging(plan, rank, Device());
  staging.bind(sync_arrays_of(sources), sync_arrays_of(targets));
  return nb::make_tuple(traffic_fields(*plan, plan->traffic(nodes)), staging.bytes());
}

World join_link(const WorldOptions& options, int rank, int size, nb::handle gather) {
  const auto gather_all = [&](const std::string& own) {
    const nb::gil_scoped_acquire held;
    std::vector<std::string> all;
    for (const nb::handle one : gather(bytes_from(own))) {
      all.push_back(string_of(nb::cast<nb::bytes>(one)));
    }
    return all;
  };
  return working([&] { return detail::join_jobs(rank, size, gather_all, options); });
}

}  // namespace

void bind_weights(nb::module_& module) {
  nb::class_<Cutter>(module, "Cutter")
      .def("__init__",
           [](Cutter* cutter, const nb::bytes& rules, const nb::bytes& config) {
             new (cutter) Cutter(string_of(rules), string_of(config));
           })
      .def("rule_of", &Cutter::rule_of)
      .def("weight_of", &Cutter::weight_of)
      .def("with_weight", &Cutter::with_weight)
      .def("applies", &Cutter::applies)
      .def("pads", &Cutter::pads)
      .def("multiple", &Cutter::multiple)
      .def("axis", &Cutter::axis)
      .def("cut", cut_tensor)
      .def("whole_length", &Cutter::whole_length);

  nb::class_<SyncInput>(module, "SyncInput")
      .def(nb::init<const nb::list&, const std::vector<int>&, int>());
  nb::class_<detail::Sync>(module, "Sync")
      .def(
          "__init__",
          [](detail::Sync* sync, const World& world, const std::string& operation,
             const std::string& digest, const SyncInput& input) {
            new (sync) detail::Sync(world, operation, digest, input.routes, input.copies);
          },
          Slow())
      .def("bind",
           [](detail::Sync& sync, const nb::list& sources, const nb::list& targets) {
             working([&, from = sync_arrays_of(sources), to = sync_arrays_of(targets)] {
               sync.bind(from, to);
             });
           })
      .def("unbind", &detail::Sync::unbind)
      .def("run", &detail::Sync::run, Slow())
      .def("staging_bytes", &detail::Sync::staging_bytes)
      .def("traffic",
           [](const detail::Sync& sync) { return traffic_fields(sync.plan(), sync.traffic()); });
  module.def("rehearse_sync", rehearse_sync);
  module.def("find_overwritten", [](const nb::list& sources, const nb::list& targets) {
    return detail::find_overwritten(sync_arrays_of(sources), sync_arrays_of(targets));
  });

  module.def("find_ties", find_ties);

  module.def("join_link", join_link);
  module.def("broadcast_bytes", [](const World& world, int root, const nb::bytes& own) {
    return bytes_from(
        working([&, text = string_of(own)] { return detail::broadcast_bytes(world, root, text); }));
  });
  module.def("gather_bytes", [](const World& world, const nb::bytes& own) {
    nb::list all;
    for (const std::string& one :
         working([&, text = string_of(own)] { return detail::gather_bytes(world, text); })) {
      all.append(bytes_from(one));
    }
    return all;
  });
}

}  // namespace shardex::python
