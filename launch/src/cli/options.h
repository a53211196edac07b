#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "shardex/device.h"

namespace shardex::detail {

/// The command line, as typed.
struct Options {
  enum class Verb {
    get,
    set,
    explain,
    info,
    run,
    split,
    merge,
    rules,
    serve,
    list,
    statistics,
    stop,
    doctor
  };

  /// Of `checkpoint` and `info`.
  struct Checkpoint {
    std::string source;
    std::string path;
    std::string rules;
    std::string config;
    std::string memory;
    std::string file_size;
    std::string prefix;
    std::string format;
    int ranks = 0;
    bool dry_run = false;
    bool verify = false;
    bool no_verify = false;
    bool no_sync = false;
    bool progress = false;
  };

  /// Of `serve` and `--connect`.
  struct Service {
    std::optional<std::string> connect;
    std::string listen = "127.0.0.1:0";
    std::string root;
    std::string state;
    std::string token_file;
    std::string tls_cert;
    std::string tls_key;
    std::string tls_ca;
    std::string memory;
    std::string keep_as;
    int max_tensors = 4096;
    int max_queue = 256;
    int max_transfers = 64;
    double stall_timeout = 60;
    double timeout = 0;
    bool read_only = false;
    bool keep_inputs = false;
  };

  Verb verb = Verb::get;
  std::string verb_name;  ///< As it was typed.
  std::string expression;
  std::vector<std::string> inputs;   ///< NAME=FILE[:LAYOUT], or the files of `info`.
  std::vector<std::string> dtypes;   ///< NAME=DTYPE, or the DTYPE of `info`.
  std::vector<std::string> tensors;  ///< NAME=TENSOR.
  Checkpoint checkpoint;
  Service service;
  std::string mesh;
  std::string to_layout;
  std::string to_mesh;
  std::string output;
  std::string script;
  std::vector<std::string> facts;
  std::string svg;
  int ranks_per_node = 0;
  std::optional<int> processes;
  DeviceKind device = DeviceKind::cpu;
  bool json = false;
  bool keep_going = false;
};

/// The options, or after --help or a mistake, the exit status. It prints only if `speaks`.
[[nodiscard]] std::variant<Options, int> parse_options(int argc, const char* const* argv,
                                                       bool speaks);

}  // namespace shardex::detail
