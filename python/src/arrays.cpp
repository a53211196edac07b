// Local arrays, and their way in and out: DLPack capsules and the buffer protocol.

#include <dlfcn.h>
#include <execinfo.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "ops/src/array/dlpack_abi.h"
#include "ops/src/array/footprint.h"
#include "ops/src/index/indexed_copies.h"
#include "python/src/plain.h"
#include "shardex/dlpack.h"

namespace shardex::python {
namespace {

constexpr const char* legacy_name = "dltensor";
constexpr const char* versioned_name = "dltensor_versioned";

/// A consumer renames the capsule. One that still has its name was never taken.
template <class Managed>
void destroy_capsule(PyObject* capsule) {
  const nb::error_scope pending;  // What follows may run Python code.
  Py_XDECREF(static_cast<PyObject*>(PyCapsule_GetContext(capsule)));
  const char* unused =
      std::is_same_v<Managed, detail::dlpack::Legacy> ? legacy_name : versioned_name;
  if (PyCapsule_IsValid(capsule, unused) == 0) return;
  auto* tensor = static_cast<Managed*>(PyCapsule_GetPointer(capsule, unused));
  tensor->deleter(tensor);
}

template <class Managed>
nb::object capsule_of(void* managed, const char* name, nb::handle exporter) {
  nb::object capsule = nb::steal(PyCapsule_New(managed, name, destroy_capsule<Managed>));
  if (capsule.is_valid()) PyCapsule_SetContext(capsule.ptr(), exporter.inc_ref().ptr());
  return capsule;
}

nb::object to_capsule(nb::pointer_and_handle<Array> self, std::optional<std::uintptr_t> stream,
                      bool versioned, bool copied) {
  const Array& array = *self.p;
  if (stream) working([&] { detail::cuda_share(array, reinterpret_cast<void*>(*stream)); });
  using detail::dlpack::Legacy, detail::dlpack::Versioned;
  if (!versioned) return capsule_of<Legacy>(to_legacy_dlpack(array), legacy_name, self.h);
  auto* tensor = reinterpret_cast<Versioned*>(to_dlpack(array));
  if (copied) tensor->flags |= Versioned::copied;
  return capsule_of<Versioned>(tensor, versioned_name, self.h);
}

/// The Array that made a capsule, or None for any other object.
nb::object exporter_of(nb::handle capsule) {
  if (!PyCapsule_CheckExact(capsule.ptr())) return nb::none();
  const PyCapsule_Destructor destructor = PyCapsule_GetDestructor(capsule.ptr());
  const bool ours = destructor == destroy_capsule<detail::dlpack::Legacy> ||
                    destructor == destroy_capsule<detail::dlpack::Versioned>;
  return ours ? nb::borrow(static_cast<PyObject*>(PyCapsule_GetContext(capsule.ptr())))
              : nb::none();
}

/// Whether an unused capsule, of any library, has elements that lie backwards along some axis.
bool runs_backwards(nb::handle capsule) {
  const auto unused = [&](const char* name) {
    const bool valid = PyCapsule_IsValid(capsule.ptr(), name) != 0;
    return valid ? PyCapsule_GetPointer(capsule.ptr(), name) : nullptr;
  };
  const detail::dlpack::Description* tensor = nullptr;
  if (const auto* legacy = static_cast<detail::dlpack::Legacy*>(unused(legacy_name))) {
    tensor = &legacy->tensor;
  } else if (const auto* given = static_cast<detail::dlpack::Versioned*>(unused(versioned_name))) {
    if (given->major == 1) tensor = &given->tensor;
  }
  if (tensor == nullptr || tensor->strides == nullptr) return false;
  bool backwards = false;
  for (int axis = 0; axis < tensor->ndim; ++axis) {
    if (tensor->shape[axis] == 0) return false;
    backwards = backwards || (tensor->shape[axis] > 1 && tensor->strides[axis] < 0);
  }
  return backwards;
}

/// Only between dtypes of one size.
Array reinterpreted(const Array& array, DType dtype) {
  return Array::wrap(array.data(), array.shape(), dtype, array.strides(), array.device(),
                     std::make_shared<Array>(array));
}

int refuse_buffer(Py_buffer* view, const char* why) {
  view->obj = nullptr;
  PyErr_SetString(PyExc_BufferError, why);
  return -1;
}

/// torch.asarray prefers a buffer to DLPack, and takes its bytes for float32. It asks for them just
/// as `file.write` does, so only the stack tells the two apart.
bool is_called_by_torch() {
  if (PyDict_GetItemString(PyImport_GetModuleDict(), "torch") == nullptr) return false;
  std::array<void*, 5> callers{};
  const int count = backtrace(callers.data(), callers.size());
  return std::any_of(callers.begin(), callers.begin() + count, [](void* caller) {
    Dl_info found{};
    return dladdr(caller, &found) != 0 && std::strstr(found.dli_fname, "/libtorch") != nullptr;
  });
}

void release_buffer(PyObject* /*self*/, Py_buffer* view) { PyMem_Free(view->internal); }

int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  static constexpr std::array<const char*, 17> formats{"?",     "b", "h", "i",     "l",     "B",
                                                       "H",     "I", "L", nullptr, nullptr, "e",
                                                       nullptr, "f", "d", "Zf",    "Zd"};
  static_assert(sizeof(long) == 8 && formats.size() == static_cast<int>(DType::complex128) + 1);
  if (!nb::inst_ready(self)) return refuse_buffer(view, "the array is not initialised");
  if ((flags & PyBUF_FORMAT) == 0 && is_called_by_torch()) {
    // PyTorch asks twice, and then raises an error of its own, so only a warning reaches the user.
    const char* why = "PyTorch reads a buffer as bare bytes; use torch.from_dlpack(piece)";
    if (PyErr_Occurred() == nullptr) PyErr_WarnEx(PyExc_UserWarning, why, 1);
    return refuse_buffer(view, why);
  }
  const Array& array = *nb::inst_ptr<Array>(self);
  const char* format = formats[static_cast<int>(array.dtype())];
  if (array.device().kind() != DeviceKind::cpu || format == nullptr) {
    return refuse_buffer(
        view, "a buffer cannot hold GPU memory, bfloat16 or float8; use DLPack or numpy()");
  }

  if ((flags & PyBUF_WRITABLE) != 0 && detail::is_read_only(array)) {
    return refuse_buffer(view, "the array is read-only");
  }

  const int ndim = array.ndim();
  auto* numbers = PyMem_New(Py_ssize_t, 2 * ndim);
  if (numbers == nullptr) return refuse_buffer(view, "out of memory");
  *view = {.buf = array.size() > 0 ? array.data() : numbers,
           .len = array.nbytes(),
           .itemsize = item_size(array.dtype()),
           .readonly = detail::is_read_only(array) ? 1 : 0,
           .ndim = ndim,
           .format = (flags & PyBUF_FORMAT) != 0 ? const_cast<char*>(format) : nullptr,
           .shape = numbers,
           .strides = numbers + ndim,
           .internal = numbers};
  for (int axis = 0; axis < ndim; ++axis) {
    view->shape[axis] = array.shape()[axis];
    view->strides[axis] = array.strides()[axis] * view->itemsize;
  }

  const auto wants = [&](int request) { return (flags & request) == request; };
  const auto lacks = [&](char order) { return PyBuffer_IsContiguous(view, order) == 0; };
  if (((wants(PyBUF_C_CONTIGUOUS) || !wants(PyBUF_STRIDES)) && lacks('C')) ||
      (wants(PyBUF_F_CONTIGUOUS) && lacks('F')) || (wants(PyBUF_ANY_CONTIGUOUS) && lacks('A'))) {
    release_buffer(self, view);
    return refuse_buffer(view, "the array is not contiguous");
  }
  if (!wants(PyBUF_STRIDES)) view->strides = nullptr;
  if (!wants(PyBUF_ND)) {
    view->shape = nullptr;
    view->ndim = 1;
  }
  view->obj = Py_NewRef(self);
  return 0;
}

}  // namespace

Array from_capsule(nb::handle capsule, const World* world, bool writable, bool in_order) {
  const auto take = [&](const char* name, const char* used) -> void* {
    if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return nullptr;
    PyCapsule_SetName(capsule.ptr(), used);
    return PyCapsule_GetPointer(capsule.ptr(), used);
  };
  const Device device = world != nullptr ? world->device() : Device();
  if (void* tensor = take(versioned_name, "used_dltensor_versioned")) {
    return detail::import_dlpack(static_cast<DLManagedTensorVersioned*>(tensor), device,
                                 writable ? Intent::read_write : Intent::read, in_order);
  }
  if (void* tensor = take(legacy_name, "used_dltensor")) {
    return detail::import_dlpack(static_cast<DLManagedTensor*>(tensor), device, in_order);
  }
  throw nb::type_error("__dlpack__ returned something else than an unused DLPack capsule");
}

void bind_arrays(nb::module_& module) {
  static const PyType_Slot slots[] = {
      {Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)},
      {Py_bf_releasebuffer, reinterpret_cast<void*>(release_buffer)},
      {0, nullptr}};
  nb::class_<Array>(module, "Array", nb::type_slots(slots))
      .def("_shape", &Array::shape)
      .def("_is_contiguous", &Array::is_contiguous)
      .def("_may_overlap_itself", detail::may_overlap_itself)
      .def("_dtype", [](const Array& array) { return to_string(array.dtype()); })
      .def("_device", [](const Array& array) { return to_string(array.device()); })
      .def("_copy", &Array::copy, Slow())
      .def(
          "_to_host", [](const Array& array) { return array.to(Device()); }, Slow())
      .def("_reinterpret", reinterpreted)
      .def("_to_capsule", to_capsule, nb::arg().none(), nb::arg(), nb::arg());
  module.def("exporter_of", exporter_of, nb::arg().none());
  module.def("runs_backwards", runs_backwards, nb::arg().none());
  module.def("from_capsule", from_capsule, nb::arg(), nb::arg().none(), nb::arg(), nb::arg());
  bind_plain(module);
}

}  // namespace shardex::python
