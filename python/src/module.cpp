// Errors, and the plain values of mesh/.

#include "python/src/bindings.h"
#include "python/src/pieces.h"

namespace shardex::python {
namespace {

/// `current_streams` of _streams.py.
nb::handle find_current_streams;

std::vector<void*> current_streams(int gpu) {
  const nb::gil_scoped_acquire held;
  std::vector<void*> streams;
  try {
    for (const nb::handle address : find_current_streams(gpu)) {
      streams.push_back(reinterpret_cast<void*>(nb::cast<std::uintptr_t>(address)));
    }
  } catch (const nb::python_error& error) {
    throw Error(
        ErrorKind::device, "cuda",
        std::string("cannot tell the caller's current stream: ") + nb::str(error.value()).c_str());
  }
  return streams;
}

struct ErrorClass {
  ErrorKind kind;
  PyObject** type;
};

const ErrorClass error_classes[] = {
    {ErrorKind::index, &PyExc_IndexError},       {ErrorKind::value, &PyExc_ValueError},
    {ErrorKind::type, &PyExc_TypeError},         {ErrorKind::file, &PyExc_OSError},
    {ErrorKind::memory, &PyExc_MemoryError},     {ErrorKind::timeout, &PyExc_TimeoutError},
    {ErrorKind::overflow, &PyExc_OverflowError},
};

void raise_error(const Error& error) {
  PyObject* type = PyExc_RuntimeError;
  for (const ErrorClass& entry : error_classes) {
    if (entry.kind == error.kind()) type = *entry.type;
  }
  const nb::object message = nb::steal(PyUnicode_FromFormat("%s", error.what()));  // Any bytes.
  if (error.kind() == ErrorKind::mismatch) {
    const nb::object exception = nb::handle(type)(message);
    exception.attr("_ranks_differ") = true;  // See `rename_error` in _errors.py.
    return PyErr_SetObject(type, exception.ptr());
  }
  const int code = error.code().value();
  if (type != PyExc_OSError || code == 0) return PyErr_SetObject(type, message.ptr());
  // Python chooses the class from a code, such as FileNotFoundError, but would also print it.
  const nb::object exception = nb::handle(type)(code, message).type()(message);
  exception.attr("errno") = code;
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
}

// Each segment as its length, or as text if it has more to it, such as "4096x8".
nb::list segment_fields(const std::vector<Segment>& segments) {
  constexpr std::int64_t most_listed = 64;
  nb::list fields;
  for (const Segment& segment : segments) {
    const Segment& once = segment.parts.size() == 1 ? segment.parts[0] : segment;
    if (once == Segment(once.length) && segment.count <= most_listed) {
      for (std::int64_t at = 0; at < segment.count; ++at) fields.append(once.length);
    } else {
      const std::string text = to_string(Placements{Shard::segmented(0, {segment})});
      fields.append(text.substr(3, text.size() - 4));
    }
  }
  return fields;
}

nb::object fields_of(const Placement& placement) {
  if (const auto* shard = std::get_if<Shard>(&placement)) {
    return nb::make_tuple("Shard", shard->axis, shard->sizes,
                          shard->direction == Direction::backward, segment_fields(shard->segments),
                          shard->direction == Direction::zigzag);
  }
  if (const auto* partial = std::get_if<Partial>(&placement)) {
    return nb::make_tuple("Partial", to_string(partial->op));
  }
  if (const auto* only = std::get_if<Only>(&placement)) {
    return nb::make_tuple("Only", only->coordinate);
  }
  return nb::make_tuple("Replicate");
}

void bind_layouts(nb::module_& module) {
  nb::class_<Mesh>(module, "Mesh")
      .def("__init__",
           [](Mesh* mesh, const std::string& text) { new (mesh) Mesh(parse_mesh(text)); })
      .def("__str__", [](const Mesh& mesh) { return to_string(mesh); })
      .def("_dims",
           [](const Mesh& mesh) {
             nb::list dims;
             for (const Mesh::Dim& dim : mesh.dims())
               dims.append(nb::make_tuple(dim.name, dim.size));
             return dims;
           })
      .def("_ranks", &Mesh::ranks)
      .def("_coordinates", &Mesh::coordinates);

  nb::class_<Placements>(module, "Placements")
      .def("__init__",
           [](Placements* placements, const std::string& text) {
             new (placements) Placements(parse_placements(text));
           })
      .def("__str__", [](const Placements& placements) { return to_string(placements); })
      .def("fields", [](const Placements& placements) {
        nb::list fields;
        for (const Placement& placement : placements) fields.append(fields_of(placement));
        return fields;
      });
}

}  // namespace

PythonWarnings::~PythonWarnings() noexcept(false) {
  const int warnings = held_->warnings();
  held_.reset();
  if (warnings == 0 || std::uncaught_exceptions() > exceptions_) return;
  nb::module_::import_("shardex._warnings").attr("warn")(detail::warning_texts(warnings));
}

void fail_together(const World& world, const std::string& operation, nb::handle exception,
                   const std::string& message, int code) {
  ErrorKind kind = ErrorKind::other;
  for (const ErrorClass& entry : error_classes) {
    if (PyErr_GivenExceptionMatches(exception.ptr(), *entry.type) != 0) kind = entry.kind;
  }
  const Working scope;
  world.together(operation, [&] { throw Error(kind, operation, message, std::errc{code}); });
}

Working::Working() : order_(current_streams) {}

void raise_current_exception() noexcept {
  try {
    throw;
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const Error& error) {
    raise_error(error);
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
}

std::optional<DType> read_dtype(nb::handle object) {
  return parse_dtype(nb::cast<std::string>(object));
}

}  // namespace shardex::python

NB_MODULE(_core, module) {
  using namespace shardex;
  using namespace shardex::python;
  // The public classes and the default World live as long as the process does.
  nb::set_leak_warnings(false);
  nb::register_exception_translator([](const std::exception_ptr& exception, void* /*payload*/) {
    try {
      std::rethrow_exception(exception);
    } catch (const Error& error) {
      raise_error(error);
    }
  });
  module.attr("version") = SHARDEX_VERSION;
  module.def("set_public_classes",
             [](nb::handle array, nb::handle mesh, nb::handle tensor, nb::handle world) {
               public_class<Array> = array.inc_ref();
               public_class<Mesh> = mesh.inc_ref();
               public_class<Tensor> = tensor.inc_ref();
               public_class<World> = world.inc_ref();
             });
  module.def("follow_streams", [](nb::handle find) { find_current_streams = find.inc_ref(); });
  bind_worlds(module);
  bind_layouts(module);
  bind_pieces(module);
  bind_arrays(module);
  bind_indexing(module);
  bind_functions(module);
  bind_operations(module);
  bind_files(module);
  bind_transfers(module);
  bind_weights(module);
  bind_plans(module);
  bind_explain(module);
}
