#pragma once

#include <map>
#include <string>
#include <utility>

#include "dist/src/io/files/permissions.h"
#include "shardex/v1/request.pb.h"

namespace shardex::detail {

/// Which files the named values came from. That decides what a save calls a value in its own file,
/// and who may read what is saved.
class Origins {
 public:
  struct Origin {
    /// Of the last load under this name, if there was one.
    std::string path = {};
    std::string tensor = {};
    /// Who may read all the files that have gone into the value.
    Readers readers = {};
  };

  /// After `request`, about `name`, has succeeded. `loaded`: who may read what it loaded.
  void note(const v1::Request& request, const std::string& name, const Readers& loaded);

  /// SaveOptions::tensor for a request to save `name`.
  [[nodiscard]] std::string tensor_name(const v1::Request::Save& save,
                                        const std::string& name) const;
  [[nodiscard]] Origin of(const std::string& name) const;
  /// Who may read all the values that `request` uses.
  [[nodiscard]] Readers readers_of_operands(const v1::Request& request) const;
  /// For a value that no request made.
  void assign(const std::string& name, Origin origin) { origins_[name] = std::move(origin); }

 private:
  std::map<std::string, Origin> origins_;
};

}  // namespace shardex::detail
