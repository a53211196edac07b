// Tensors, and the indices and operands that they take.

#include <complex>

#include "dist/src/tensor/tensor_access.h"
#include "mesh/src/split.h"
#include "ops/src/array/dtypes.h"
#include "ops/src/index/indexed_copies.h"
#include "ops/src/index/resolve.h"
#include "python/src/plain.h"

namespace shardex::python {
namespace {

PyTypeObject* numpy_integer = nullptr;

template <class T>
const T* instance_of(nb::handle object) {
  return nb::isinstance<T>(object) && nb::inst_ready(object) ? nb::inst_ptr<T>(object) : nullptr;
}

/// Nothing for what is no integer, or too large.
std::optional<std::int64_t> read_integer(PyObject* object) {
  if (!PyLong_CheckExact(object) && !PyObject_TypeCheck(object, numpy_integer)) return {};
  const std::int64_t value = PyLong_AsLongLong(object);
  if (value != -1 || PyErr_Occurred() == nullptr) return value;
  PyErr_Clear();
  return {};
}

// The stable ABI hides a slice's fields.
bool read_bound(nb::handle slice, nb::handle name, std::optional<std::int64_t>& bound) {
  const nb::object given = slice.attr(name);
  return given.is_none() || (bound = read_integer(given.ptr())).has_value();
}

bool add_basic_item(PyObject* object, std::vector<IndexItem>& items) {
  if (PySlice_Check(object)) {
    static const nb::handle names[] = {PyUnicode_InternFromString("start"),
                                       PyUnicode_InternFromString("stop"),
                                       PyUnicode_InternFromString("step")};
    Slice slice;
    std::optional<std::int64_t> step = 1;
    if (!read_bound(object, names[0], slice.start) || !read_bound(object, names[1], slice.stop) ||
        !read_bound(object, names[2], step)) {
      return false;
    }
    slice.step = *step;
    items.emplace_back(slice);
  } else if (object == Py_None) {
    items.emplace_back(new_axis);
  } else if (object == Py_Ellipsis) {
    items.emplace_back(ellipsis);
  } else if (const std::optional<std::int64_t> position = read_integer(object)) {
    items.emplace_back(*position);
  } else {
    return false;
  }
  return true;
}

template <class ReadOperand>
std::optional<Index> read_items(PyObject* index, ReadOperand read) {
  const bool several = PyTuple_Check(index);
  const Py_ssize_t count = several ? NB_TUPLE_GET_SIZE(index) : 1;
  std::vector<IndexItem> items;
  items.reserve(count);
  for (Py_ssize_t at = 0; at < count; ++at) {
    PyObject* item = several ? NB_TUPLE_GET_ITEM(index, at) : index;
    if (add_basic_item(item, items)) continue;
    const std::optional<Operand> operand = read(item);
    if (!operand) return {};
    items.emplace_back(*operand);
  }
  return Index(std::move(items));
}

/// As in plain.h: basic items, and operands of integers or bools.
std::optional<Index> read_plain_index(PyObject* index, const Tensor& x) noexcept try {
  return read_items(index, [&](PyObject* item) -> std::optional<Operand> {
    if (PyLong_Check(item)) return {};  // A bool, or too large.
    std::optional<Operand> operand = read_plain_operand(item, x.world().device());
    if (operand && detail::is_inexact(operand->dtype())) return {};
    return operand;
  });
} catch (const std::exception&) {
  return {};
}

/// A view is too quick to gain from releasing the GIL.
PyObject* subscript(PyObject* self, PyObject* index) {
  try {
    const Tensor& x = *nb::inst_ptr<Tensor>(self);
    const std::optional<Index> plain =
        nb::inst_ready(self) ? read_plain_index(index, x) : std::nullopt;
    if (!plain) return nb::handle(self).attr("_select")(nb::handle(index)).release().ptr();
    const auto index_it = [&] { return x[*plain]; };
    // The copy of an element is work for a GPU, which must follow the caller's.
    const bool on_gpu = x.device().kind() == DeviceKind::cuda;
    const bool works = !plain->is_basic() ||
                       (on_gpu && detail::copies_element(detail::memory_of(x), *plain, x.ndim()));
    return PublicCaster<Tensor>::from_cpp(works ? working(index_it) : index_it()).ptr();
  } catch (...) {
    raise_current_exception();
    return nullptr;
  }
}

nb::object box_of(const Tensor& x, int rank) {
  const std::optional<Box> box = x.layout().box(rank);
  return box ? nb::object(nb::make_tuple(box->offset, box->shape)) : nb::none();
}

nb::list boxes_of(const Tensor& x, int rank) {
  nb::list boxes;
  for (const Box& box : x.layout().boxes(rank)) boxes.append(nb::make_tuple(box.offset, box.shape));
  return boxes;
}

/// The `Sharers` of a tensor and all its views, or None.
nb::object sharers_of(const Tensor& x) {
  const std::shared_ptr<detail::TensorOrigin>& origin = detail::TensorAccess::view(x).origin;
  if (!origin || !origin->attached) return nb::none();
  return nb::borrow(static_cast<PyObject*>(origin->attached.get()));
}

void set_sharers(const Tensor& x, nb::object sharers) {
  const std::shared_ptr<detail::TensorOrigin>& origin = detail::TensorAccess::view(x).origin;
  if (!origin) return;
  origin->attached = {sharers.release().ptr(), [](void* object) {
                        const nb::gil_scoped_acquire held;
                        Py_DECREF(static_cast<PyObject*>(object));
                      }};
}

template <void (Tensor::*write)(const Index&, const Operand&) const>
void write_and_tell(const Tensor& x, const Index& index, const Operand& value) {
  write_to(x, [&] { (x.*write)(index, value); });
}

/// False, with nothing done, unless the index and the value are plain. NumPy has rules of its own
/// for an array that is written to one element.
template <void (Tensor::*write)(const Index&, const Operand&) const>
bool write_if_plain(const Tensor& x, nb::handle given_index, nb::handle given_value) {
  const std::optional<Index> index = read_plain_index(given_index.ptr(), x);
  if (!index) return false;
  const std::optional<Operand> value = read_plain_operand(given_value, x.world().device());
  if (!value) return false;
  const bool is_number = detail::OperandAccess::number(*value).has_value();
  if (!is_number && detail::picks_element(*index, x.ndim())) return false;
  write_and_tell<write>(x, *index, *value);
  return true;
}

}  // namespace

void write_to(const Tensor& target, const std::function<void()>& write) {
  const nb::object sharers = sharers_of(target);
  working([&] {
    write();
    if (sharers.is_none()) return;
    // Before the scope ends, where the warning of a cast may become an exception.
    const nb::gil_scoped_acquire held;
    static const nb::handle note_write = PyUnicode_InternFromString("note_write");
    sharers.attr(note_write)();
  });
}

std::optional<Operand> read_operand(nb::handle object) {
  if (const auto* tensor = instance_of<Tensor>(object)) return Operand(*tensor);
  if (const auto* array = instance_of<Array>(object)) return *array;
  if (const auto* spec = instance_of<Spec>(object)) return *spec;
  PyObject* number = object.ptr();
  if (PyBool_Check(number)) return number == Py_True;
  if (PyFloat_Check(number)) return PyFloat_AsDouble(number);
  if (PyComplex_Check(number)) {
    return std::complex(PyComplex_RealAsDouble(number), PyComplex_ImagAsDouble(number));
  }
  if (const std::optional<std::int64_t> integer = read_integer(number)) return *integer;
  if (std::uint64_t large = 0; nb::try_cast(object, large, false)) return large;
  return {};
}

std::optional<Index> read_index(nb::handle object) {
  return read_items(object.ptr(), read_operand);
}

void bind_indexing(nb::module_& module) {
  nb::object integer = nb::module_::import_("numpy").attr("integer");
  numpy_integer = reinterpret_cast<PyTypeObject*>(integer.release().ptr());

  static const PyType_Slot slots[] = {{Py_mp_subscript, reinterpret_cast<void*>(subscript)},
                                      {0, nullptr}};
  nb::class_<Tensor>(module, "Tensor", nb::type_slots(slots))
      .def("__str__", [](const Tensor& x) { return to_string(x.spec()); })
      .def("_world", &Tensor::world)
      .def("_mesh", &Tensor::mesh)
      .def("_shape", &Tensor::shape)
      .def("_dtype", [](const Tensor& x) { return to_string(x.dtype()); })
      .def("_placements", [](const Tensor& x) { return x.layout().placements(); })
      .def("_is_element", [](const Tensor& x) { return detail::is_element(detail::memory_of(x)); })
      .def("_sharers", sharers_of)
      .def("_set_sharers", set_sharers)
      .def("_box", box_of)
      .def("_boxes", boxes_of)
      .def("_holds", [](const Tensor& x) { return detail::stored_box(x).has_value(); })
      .def("_is_segmented", [](const Tensor& x) { return x.layout().segmented(); })
      .def("_is_scattered", detail::is_scattered)
      .def("_piece", &Tensor::local)
      .def("_transpose", &Tensor::transpose)
      .def("_set", write_and_tell<&Tensor::set>)
      .def("_accumulate", write_and_tell<&Tensor::accumulate>)
      .def("_set_if_plain", write_if_plain<&Tensor::set>, nb::arg().none(), nb::arg().none())
      .def("_accumulate_if_plain", write_if_plain<&Tensor::accumulate>, nb::arg().none(),
           nb::arg().none())
      .def("_astype", &Tensor::astype, Slow())
      .def(
          "_reshard",
          [](const Tensor& x, const Mesh* mesh, const Placements& placements) {
            return x.reshard(mesh != nullptr ? *mesh : x.mesh(), placements);
          },
          nb::arg().none(), nb::arg(), Slow());
  module.def(
      "get", [](const Operand& x, const Index& index) { return get(x, index); }, Slow());
}

}  // namespace shardex::python
