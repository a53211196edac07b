#include "shardex/mesh.h"

#include <algorithm>
#include <climits>
#include <numeric>
#include <ostream>

#include "mesh/src/fail.h"
#include "mesh/src/scanner.h"
#include "mesh/src/text.h"

namespace shardex {

using detail::fail;

struct Mesh::Data {
  std::vector<Dim> dims;
  std::vector<int> ranks;
  std::vector<int> by_rank;  // Positions in ascending order of rank; empty for 0, 1, 2, ...
};

namespace {

int checked_size(const std::vector<Mesh::Dim>& dims) {
  if (dims.empty() || dims.size() > Mesh::max_dims) {
    fail(ErrorKind::value, "mesh", "got {} dimensions; expected 1 to {}", dims.size(),
         Mesh::max_dims);
  }
  std::int64_t size = 1;
  for (auto dim = dims.begin(); dim != dims.end(); ++dim) {
    if (dim->size < 1) {
      fail(ErrorKind::value, "mesh", "a dimension has size {}; expected 1 or more", dim->size);
    }
    size *= dim->size;
    if (size > Mesh::max_size) {
      fail(ErrorKind::value, "mesh", "got {} ranks or more; expected at most {}", size,
           Mesh::max_size);
    }
    if (dim->name.empty() != dims[0].name.empty()) {
      fail(ErrorKind::value, "mesh", "only some dimensions have a name; name all or none");
    }
    if (dim->name.empty()) continue;
    const auto same_name = [&](const Mesh::Dim& other) { return other.name == dim->name; };
    if (!detail::is_identifier(dim->name) || std::any_of(dims.begin(), dim, same_name)) {
      fail(ErrorKind::value, "mesh",
           "got the dimension name '{}'; expected distinct names of letters, digits and '_'",
           dim->name);
    }
  }
  return static_cast<int>(size);
}

bool counts_from_zero(const std::vector<int>& ranks) {
  int next = 0;
  return std::all_of(ranks.begin(), ranks.end(), [&](int rank) { return rank == next++; });
}

}  // namespace

Mesh::Mesh(std::vector<Dim> dims, std::vector<int> ranks) {
  const int size = checked_size(dims);
  std::vector<int> positions(size);
  std::iota(positions.begin(), positions.end(), 0);
  if (ranks.empty() || ranks == positions) {
    data_ = std::make_shared<Data>(Data{std::move(dims), std::move(positions), {}});
    return;
  }
  if (ranks.size() != size) {
    fail(ErrorKind::value, "mesh", "got {} ranks for a grid of {}", ranks.size(), size);
  }
  std::sort(positions.begin(), positions.end(), [&](int a, int b) { return ranks[a] < ranks[b]; });
  int previous = -1;
  for (const int position : positions) {
    if (ranks[position] <= previous) {
      fail(ErrorKind::value, "mesh", "rank {} is {}; expected distinct ranks of 0 or more",
           ranks[position], ranks[position] < 0 ? "negative" : "repeated");
    }
    previous = ranks[position];
  }
  data_ = std::make_shared<Data>(Data{std::move(dims), std::move(ranks), std::move(positions)});
}

const std::vector<Mesh::Dim>& Mesh::dims() const { return data_->dims; }

const std::vector<int>& Mesh::ranks() const { return data_->ranks; }

std::optional<int> Mesh::position(int rank) const {
  const std::vector<int>& by_rank = data_->by_rank;
  if (by_rank.empty()) return rank >= 0 && rank < size() ? std::optional(rank) : std::nullopt;
  const auto found = std::partition_point(by_rank.begin(), by_rank.end(),
                                          [&](int position) { return ranks()[position] < rank; });
  if (found == by_rank.end() || ranks()[*found] != rank) return std::nullopt;
  return *found;
}

std::optional<std::vector<int>> Mesh::coordinates(int rank) const {
  std::optional<int> rest = position(rank);
  if (!rest) return std::nullopt;
  std::vector<int> result(ndim());
  for (int dim = ndim() - 1; dim >= 0; --dim) {
    result[dim] = *rest % dims()[dim].size;
    *rest /= dims()[dim].size;
  }
  return result;
}

bool Mesh::same_grid(const Mesh& other) const {
  const auto same_size = [](const Dim& a, const Dim& b) { return a.size == b.size; };
  return data_ == other.data_ || (std::equal(dims().begin(), dims().end(), other.dims().begin(),
                                             other.dims().end(), same_size) &&
                                  ranks() == other.ranks());
}

bool Mesh::operator==(const Mesh& other) const {
  return same_grid(other) && dims() == other.dims();
}

Mesh parse_mesh(std::string_view text) {
  detail::Scanner in("mesh", text, "4, 2x2, dp=2,tp=4 or tp=2@4,5");
  std::vector<Mesh::Dim> dims;
  do {
    if (dims.size() == Mesh::max_dims) in.refuse(fmt::format("at most {} dimensions", dims.size()));
    Mesh::Dim dim{in.name()};
    if (!dim.name.empty()) in.expect("=");
    dim.size = static_cast<int>(in.number(1, Mesh::max_size));
    dims.push_back(dim);
  } while (in.take(",") || in.take("x") || in.take("×") || in.take("*"));
  std::vector<int> ranks;
  if (in.take("@")) {
    do {
      ranks.push_back(static_cast<int>(in.number(0, INT_MAX)));
    } while (in.take(","));
  }
  in.expect_end();
  return Mesh(std::move(dims), std::move(ranks));
}

std::string to_string(const Mesh& mesh) {
  const bool named = !mesh.dims()[0].name.empty();
  std::string text = detail::join(mesh.dims(), named ? "," : "x", [&](const Mesh::Dim& dim) {
    return (named ? dim.name + "=" : "") + std::to_string(dim.size);
  });
  if (!counts_from_zero(mesh.ranks())) text += "@" + detail::join(mesh.ranks(), ",");
  return text;
}

std::ostream& operator<<(std::ostream& out, const Mesh& mesh) { return out << to_string(mesh); }

}  // namespace shardex
