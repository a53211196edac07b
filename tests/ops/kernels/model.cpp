#include "tests/ops/kernels/model.h"

#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <utility>

#include "ops/src/array/dtypes.h"
#include "ops/src/array/views.h"

namespace shardex::testing {
namespace {

using Real = long double;

constexpr Real infinity = std::numeric_limits<Real>::infinity();
constexpr Real not_a_number = std::numeric_limits<Real>::quiet_NaN();

template <class T>
T read(const std::byte* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof(value));
  return value;
}

template <class T>
void write(T value, std::byte* bytes) {
  std::memcpy(bytes, &value, sizeof(value));
}

// A float of 8 or 16 bits, from its definition.
struct Format {
  explicit Format(DType dtype)
      : sign(1 << (8 * item_size(dtype) - 1)),
        fraction(item_size(dtype) == 2 ? (dtype == DType::float16 ? 10 : 7)
                                       : (dtype == DType::float8_e4m3fn ? 3 : 2)),
        bias((sign >> (fraction + 1)) - 1),
        finite(dtype == DType::float8_e4m3fn) {}

  [[nodiscard]] double decode(int bits) const {
    const int exponent = (bits % sign) >> fraction;
    const int digits = bits % (1 << fraction);
    double value = std::ldexp(digits + (exponent > 0 ? 1 << fraction : 0),
                              std::max(exponent, 1) - bias - fraction);
    if (finite ? bits % sign == sign - 1 : exponent > 2 * bias)
      value = digits == 0 ? INFINITY : NAN;
    return bits >= sign ? -value : value;
  }

  [[nodiscard]] std::uint16_t encode(Real value) const {
    const int minus = std::signbit(value) ? sign : 0;
    const int infinite = finite ? sign - 1 : (2 * bias + 1) << fraction;
    if (std::isnan(value)) return minus | infinite | 1 << (fraction - 1);
    if (std::isinf(value)) return minus | infinite;
    const int exponent = value == 0 ? 1 - bias : std::max(std::ilogb(value), 1 - bias);
    const auto digits = std::lrint(std::ldexp(std::abs(value), fraction - exponent));
    return minus | std::min<long>(infinite, (long{exponent + bias - 1} << fraction) + digits);
  }

  int sign;
  int fraction;
  int bias;
  bool finite;  // NaN stands in for infinity.
};

DType part_of(DType dtype) { return dtype == DType::complex64 ? DType::float32 : DType::float64; }

// One operation at the precision that NumPy does it in.
template <class Operation>
Real rounded(Real a, Real b, DType dtype, Operation operation) {
  if (dtype == DType::float64 || dtype == DType::complex128) {
    return operation(static_cast<double>(a), static_cast<double>(b));
  }
  return operation(static_cast<float>(a), static_cast<float>(b));
}

// The integer part, modulo 2^64.
std::uint64_t wrapped(Real value) {
  return value < 0 ? static_cast<std::int64_t>(value) : static_cast<std::uint64_t>(value);
}

Value narrowed(Value value, DType dtype) {
  std::byte element[16];
  store(value, dtype, element);
  return load(dtype, element);
}

// The strides of a view, and in `extent` the elements that it spans.
Shape random_strides(Random& random, const Shape& shape, Strides kind, std::int64_t& extent) {
  std::vector<int> order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  const double odd = kind == Strides::dense ? 0 : random.pick({0.0, 0.2, 0.4});
  if (kind != Strides::dense && random.chance(0.4)) {
    for (int k = 1; k < order.size(); ++k) std::swap(order[k], order[random.between(0, k)]);
  }
  const bool all_zero = kind == Strides::input && random.chance(0.05);
  Shape strides(shape.size(), 0);
  extent = 1;
  for (const int axis : order) {
    if (all_zero || (kind == Strides::input && random.chance(odd / 2))) continue;
    if (random.chance(odd)) extent = axis == order[0] ? random.pick({2, 2, 3}) : extent + 1;
    strides[axis] = random.chance(odd) ? -extent : extent;
    extent *= std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

}  // namespace

Value load(DType dtype, const std::byte* element) {
  const int size = item_size(dtype);
  if (detail::is_complex(dtype)) {
    return {load(part_of(dtype), element).real(), load(part_of(dtype), element + size / 2).real()};
  }
  if (dtype == DType::bool_) return *element != std::byte{0} ? 1 : 0;
  if (dtype == DType::float32) return read<float>(element);
  if (dtype == DType::float64) return read<double>(element);
  std::uint64_t bits = 0;
  for (int k = 0; k < size; ++k) bits |= std::to_integer<std::uint64_t>(element[k]) << (8 * k);
  if (detail::is_float(dtype)) return Format(dtype).decode(static_cast<int>(bits));
  if (detail::is_unsigned(dtype)) return static_cast<Real>(bits);
  return static_cast<Real>(static_cast<std::int64_t>(bits << (64 - 8 * size)) >> (64 - 8 * size));
}

void store(Value value, DType dtype, std::byte* element) {
  const Real real = value.real();
  if (detail::is_complex(dtype)) {
    store(real, part_of(dtype), element);
    store(value.imag(), part_of(dtype), element + item_size(dtype) / 2);
  } else if (dtype == DType::bool_) {
    write(real != 0 || value.imag() != 0, element);
  } else if (detail::is_short_float(dtype)) {
    const std::uint16_t bits = Format(dtype).encode(real);
    std::memcpy(element, &bits, item_size(dtype));
  } else if (dtype == DType::float32) {
    write(static_cast<float>(real), element);
  } else if (dtype == DType::float64) {
    write(static_cast<double>(real), element);
  } else {
    const std::uint64_t bits = wrapped(real);
    std::memcpy(element, &bits, item_size(dtype));
  }
}

Value sum(Value a, Value b, DType dtype) {
  if (!detail::is_inexact(dtype)) return narrowed(wrapped(a.real()) + wrapped(b.real()), dtype);
  return narrowed({rounded(a.real(), b.real(), dtype, std::plus()),
                   rounded(a.imag(), b.imag(), dtype, std::plus())},
                  dtype);
}

Value product(Value a, Value b, DType dtype) {
  if (!detail::is_inexact(dtype)) return narrowed(wrapped(a.real()) * wrapped(b.real()), dtype);
  const auto times = [&](Real x, Real y) { return rounded(x, y, dtype, std::multiplies()); };
  if (!detail::is_complex(dtype)) return narrowed(times(a.real(), b.real()), dtype);
  return sum({times(a.real(), b.real()), times(a.real(), b.imag())},
             {-times(a.imag(), b.imag()), times(a.imag(), b.real())}, dtype);
}

Modelled::Modelled(Random& random, const Shape& shape, DType dtype, Strides kind)
    : size_(element_count(shape)) {
  std::int64_t extent = 0;
  const Shape strides = random_strides(random, shape, kind, extent);
  const std::int64_t item = item_size(dtype);
  constexpr std::int64_t guard = 128;
  const std::int64_t alignment = detail::is_complex(dtype) ? item / 2 : item;
  std::int64_t start = guard + (random.chance(0.5) ? 0 : alignment * random.between(1, 5));
  model_.resize((start + extent * item + guard) / 8 * 8);
  std::uint64_t state = random.bits();
  for (std::size_t at = 0; at < model_.size(); at += 8) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    write(state ^ state >> 32, &model_[at]);
  }

  for (int axis = 0; axis < shape.size() && size_ > 0; ++axis) {
    if (strides[axis] < 0) start -= (shape[axis] - 1) * strides[axis] * item;
  }
  offsets_.assign(size_, start);
  std::int64_t inner = 1;
  for (std::size_t axis = shape.size(); axis-- > 0 && size_ > 0; inner *= shape[axis]) {
    for (std::int64_t j = inner; j < inner * shape[axis]; ++j) {
      offsets_[j] = offsets_[j - inner] + strides[axis] * item;
    }
  }
  memory_ = Array::empty({std::ssize(model_)}, DType::uint8, device());
  array_ = detail::restride(detail::carve(memory_, start, {}, dtype), 0, shape, strides);
  upload();
}

Modelled::Modelled(Random& random, const std::vector<std::int64_t>& numbers)
    : Modelled(random, {std::ssize(numbers)}, DType::int64, Strides::dense) {
  for (std::int64_t j = 0; j < size_; ++j) write(numbers[j], at(j));
  upload();
}

Modelled& Modelled::set(const std::function<Value()>& next) {
  for (std::int64_t j = 0; j < size_; ++j) put(j, next());
  upload();
  return *this;
}

Modelled& Modelled::set_awkward(Random& random) {
  const DType dtype = array_.dtype();
  if (dtype == DType::bool_) return set_mask(random);
  const auto next = [&]() -> Real {
    if (random.chance(0.5)) return static_cast<Real>(random.between(-2, 2));
    if (!detail::is_inexact(dtype)) {
      return (1ULL << random.between(0, 63)) - random.between(0, 1);
    }
    if (random.chance(0.7)) return static_cast<Real>(random.between(-99999, 99999)) / 331;
    return random.pick<Real>(
        {not_a_number, infinity, -infinity, -0.0L, 65504, 3e38L, 1e-7L, 1e-40L});
  };
  // Some elements keep their random bits.
  for (std::int64_t j = 0; j < size_; ++j) {
    if (random.chance(0.9)) put(j, Value{next(), next()});
  }
  upload();
  return *this;
}

Modelled& Modelled::set_mask(Random& random) {
  const std::int64_t longest = random.pick<std::int64_t>({20, 300, size_});
  for (std::int64_t j = 0; j < size_;) {
    const std::uint64_t density = random.pick({0, 2, 30, 128, 128, 240, 256});
    for (const std::int64_t end = std::min(size_, j + random.between(1, longest)); j < end; ++j) {
      const std::uint64_t bits = random.bits();
      const std::uint8_t truth = (bits & 256) != 0 ? 1 : 1 + (bits >> 9) % 255;
      write<std::uint8_t>(bits % 256 < density ? truth : 0, at(j));
    }
  }
  upload();
  return *this;
}

std::byte* Modelled::at(std::int64_t number) { return &model_[offsets_[number]]; }

Value Modelled::get(std::int64_t number) { return load(array_.dtype(), at(number)); }

std::int64_t Modelled::integer(std::int64_t number) {
  return static_cast<std::int64_t>(wrapped(get(number).real()));
}

void Modelled::put(std::int64_t number, Value value) { store(value, array_.dtype(), at(number)); }

void Modelled::assign(std::int64_t first, Modelled& from, std::int64_t from_first,
                      std::int64_t count) {
  const int item = item_size(array_.dtype());
  for (std::int64_t j = 0; j < count; ++j) {
    std::memcpy(at(first + j), from.at(from_first + j), item);
  }
}

::testing::AssertionResult Modelled::matches() {
  const std::vector<std::byte> got = download();
  if (std::memcmp(got.data(), model_.data(), got.size()) == 0) return ::testing::AssertionSuccess();
  const DType dtype = array_.dtype();
  for (std::int64_t j = 0; j < size_; ++j) {
    if (std::memcmp(&got[offsets_[j]], at(j), item_size(dtype)) != 0) {
      return ::testing::AssertionFailure() << "element " << j << " of " << text() << " is "
                                           << load(dtype, &got[offsets_[j]]) << ", not " << get(j);
    }
  }
  return ::testing::AssertionFailure() << "a byte outside the elements of " << text() << " changed";
}

::testing::AssertionResult Modelled::matches_by_value() {
  const std::vector<std::byte> got = download();
  const DType dtype = array_.dtype();
  const int item = item_size(dtype);
  const auto alike = [](Real a, Real b) {
    return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
  };
  for (std::int64_t j = 0; j < size_; ++j) {
    if (std::memcmp(&got[offsets_[j]], at(j), item) == 0) continue;
    const Value value = load(dtype, &got[offsets_[j]]);
    if (alike(value.real(), get(j).real()) && alike(value.imag(), get(j).imag())) {
      std::memcpy(at(j), &got[offsets_[j]], item);
    }
  }
  return matches();
}

std::string Modelled::text() const {
  return to_string(array_.dtype()) + to_string(array_.shape()) + " with strides " +
         to_string(array_.strides());
}

void Modelled::upload() { backend().upload(model_.data(), memory_.data(), model_.size()); }

std::vector<std::byte> Modelled::download() const {
  std::vector<std::byte> bytes(model_.size());
  backend().download(memory_.data(), bytes.data(), bytes.size());
  return bytes;
}

Shape random_shape(Random& random, int ndim, std::int64_t elements) {
  Shape shape;
  std::int64_t left = std::max<std::int64_t>(elements, 1);
  for (int axis = 0; axis < ndim; ++axis) {
    const auto root = static_cast<std::int64_t>(std::sqrt(left));
    std::int64_t length = random.pick<std::int64_t>(
        {1, 2, 3, 4, 16, 64, random.between(5, 40), random.between(1, root), root, root + 1});
    if (axis == ndim - 1 || length > left) length = left;
    left = (left + length - 1) / length;
    shape.insert(shape.begin() + random.between(0, axis), length);
  }
  if (elements == 0 && ndim > 0) {
    for (std::int64_t& length : shape) length = random.between(1, 3);
    shape[random.between(0, ndim - 1)] = 0;
  }
  return shape;
}

Shape joined(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

void for_cases(int count, int size, const std::function<void(Random&, std::int64_t)>& check) {
  const bool quick = !on_slow_gpu();
  const int small = quick ? count : (count + 2) / 3;
  const bool one_thread = device_kind() == DeviceKind::cpu && detail::cpu_threads() == 1;
  const int large = !quick ? count / 30 : one_thread ? count / 60 : std::max((count + 5) / 15, 1);
  // Successive calls of one test get different cases, whichever other tests run.
  static const ::testing::TestInfo* test = nullptr;
  static std::uint64_t calls = 0;
  const ::testing::TestInfo* current = ::testing::UnitTest::GetInstance()->current_test_info();
  calls = std::exchange(test, current) == current ? calls + 1 : 0;

  for (int k = 0; k < small + large && !::testing::Test::HasFailure(); ++k) {
    Random random(seed << 40 | calls << 20 | k);
    std::int64_t elements =
        random.between(0, random.pick({2, 40, 300, 3000, quick ? 12000 : 3000}));
    if (k >= small)
      elements = quick ? random.between(800'000, 900'000) / size : random.between(9000, 20000);
    check(random, elements);
  }
}

}  // namespace shardex::testing
