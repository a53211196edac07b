// A program that uses the whole C++ API of release 0.1, on 4 ranks, as a user would.
#pragma once

#include <shardex/shardex.h>

#include <cstdint>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace sx = shardex;

using Numbers = std::vector<std::int64_t>;

#define CHECK(...) check((__VA_ARGS__), __FILE__, __LINE__)

inline void check(bool holds, const char* file, int line) {
  if (!holds) throw std::logic_error(std::string(file) + ":" + std::to_string(line) + ": untrue");
}

template <class T>
std::string printed(const T& value) {
  std::ostringstream out;
  out << value;
  return out.str();
}

inline Numbers values(const sx::Array& x) { return x.to_vector<std::int64_t>(); }
inline Numbers values(const sx::Tensor& x) { return values(sx::collect(x)); }

template <class Call>
sx::Error error_of(Call call) {
  try {
    call();
  } catch (const sx::Error& error) {
    return error;
  }
  throw std::logic_error("a call that should fail did not");
}

void use_local_values();
void use_inference();
void use_tensors(const sx::World& world);
void use_files(const sx::World& world, const std::string& folder);
