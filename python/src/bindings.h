#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <exception>
#include <functional>
#include <optional>
#include <string>

#include "ops/src/array/streams.h"
#include "ops/src/array/warnings.h"
#include "shardex/error.h"
#include "shardex/tensor.h"

/// The extension `shardex._core`. It is private: the Python files beside it turn what users pass
/// into the few types that it takes, and hold the documentation.
namespace shardex::python {

namespace nb = nanobind;

/// Holds the library's warnings during a call. If that succeeds, the destructor, which needs the
/// GIL, raises them as Python's. It throws if a filter turns them into errors.
class PythonWarnings {
 public:
  ~PythonWarnings() noexcept(false);

 private:
  int exceptions_ = std::uncaught_exceptions();
  std::optional<detail::HeldWarnings> held_{std::in_place};
};

/// The scope of a call that may take long. Other Python threads run meanwhile. Its GPU work runs in
/// the order of the caller's current streams.
class Working {
 public:
  Working();

 private:
  PythonWarnings warnings_;
  nb::gil_scoped_release released_;
  detail::InCallersOrder order_;
};
using Slow = nb::call_guard<Working>;

/// For a call that reads Python objects first, as the captures of `work`.
template <class Work>
auto working(Work work) {
  const Working scope;
  return work();
}

/// The public class, derived in Python from the binding of `T`.
template <class T>
inline nb::handle public_class;

/// Gives results the public class.
template <class T>
struct PublicCaster : nb::detail::type_caster_base<T> {
  static nb::handle from_cpp(T value, nb::rv_policy /*policy*/ = nb::rv_policy::move,
                             nb::detail::cleanup_list* /*cleanup*/ = nullptr) noexcept {
    nb::object result = nb::inst_alloc(public_class<T>);
    new (nb::inst_ptr<T>(result)) T(std::move(value));
    nb::inst_mark_ready(result);
    return result.release();
  }
};

/// Reads a parameter with `read`, which gives nothing for an object of another kind.
template <class T, std::optional<T> (*read)(nb::handle)>
struct ParameterCaster {
  using Value = T;
  static constexpr auto Name = nb::detail::const_name("object");
  template <class>
  using Cast = const T&;
  template <class>
  static constexpr bool can_cast() {
    return true;
  }

  bool from_python(nb::handle object, std::uint32_t /*flags*/,
                   nb::detail::cleanup_list* /*cleanup*/) noexcept {
    try {
      value = read(object);
    } catch (const std::exception&) {
      return false;
    }
    return value.has_value();
  }
  explicit operator const T&() const { return *value; }

  std::optional<T> value;
};

/// The name of a dtype.
[[nodiscard]] std::optional<DType> read_dtype(nb::handle object);
/// A number, an Array, a Tensor or a Spec.
[[nodiscard]] std::optional<Operand> read_operand(nb::handle object);
/// A tuple of integers, slices, None, Ellipsis and operands.
[[nodiscard]] std::optional<Index> read_index(nb::handle object);
/// Takes the memory of an unused DLPack capsule. See `import_dlpack`.
[[nodiscard]] Array from_capsule(nb::handle capsule, const World* world, bool writable,
                                 bool in_order);
/// The value of an operand that is a number.
[[nodiscard]] Scalar number_of(const Operand& operand);

/// Runs `write` as `working` does, and tells whatever shares the memory of `target`.
void write_to(const Tensor& target, const std::function<void()>& write);

/// Raises the Python exception for the C++ one that is being handled, in a function of the C API.
void raise_current_exception() noexcept;

/// What a rank does in place of a call whose arguments it could not read. The others learn of it
/// at their first step, so a call that succeeds pays nothing.
void fail_together(const World& world, const std::string& operation, nb::handle exception,
                   const std::string& message, int code);

void bind_worlds(nb::module_& module);
void bind_arrays(nb::module_& module);
void bind_indexing(nb::module_& module);
void bind_functions(nb::module_& module);
void bind_operations(nb::module_& module);
void bind_files(nb::module_& module);
void bind_transfers(nb::module_& module);
void bind_weights(nb::module_& module);
void bind_plans(nb::module_& module);
void bind_explain(nb::module_& module);

}  // namespace shardex::python

namespace nanobind::detail {

template <>
struct type_caster<shardex::Array> : shardex::python::PublicCaster<shardex::Array> {};
template <>
struct type_caster<shardex::Mesh> : shardex::python::PublicCaster<shardex::Mesh> {};
template <>
struct type_caster<shardex::Tensor> : shardex::python::PublicCaster<shardex::Tensor> {};
template <>
struct type_caster<shardex::World> : shardex::python::PublicCaster<shardex::World> {};
template <>
struct type_caster<shardex::Placements> : type_caster_base<shardex::Placements> {};
template <>
struct type_caster<shardex::DType>
    : shardex::python::ParameterCaster<shardex::DType, shardex::python::read_dtype> {};
template <>
struct type_caster<shardex::Operand>
    : shardex::python::ParameterCaster<shardex::Operand, shardex::python::read_operand> {};
template <>
struct type_caster<shardex::Index>
    : shardex::python::ParameterCaster<shardex::Index, shardex::python::read_index> {};

}  // namespace nanobind::detail
