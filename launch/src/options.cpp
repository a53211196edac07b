#include "launch/src/options.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <iostream>

namespace shardex::detail {
namespace {

constexpr int usage_status = 2;

constexpr const char* overview = R"(Examples:
  shardex get 'x[:, 1:][m]' x=act.npy:S0,S1 m=mask.npy --mesh 2x2 -o out.npy
  shardex set 'x[:, 0] = 0' x=act.npy:S0 --mesh 4 -o out.npy
  shardex info act.npy
  mpirun -n 4 shardex run requests.jsonl

Without mpirun, shardex starts as many ranks as the mesh has. Each verb has its own --help.)";

constexpr const char* text_forms = R"(
A mesh is 4, 2x2, dp=2,tp=4, or tp=2@4,5 for chosen ranks.
A layout has one entry for each mesh dimension: R (replicated), S0 (sharded along axis 0),
S0[3,0,5] (with these sizes), P or Pmax (a pending sum or maximum), Only2 (on coordinate 2).
An input without a layout is a plain array on every rank. {rank} in a path names one file a rank.)";

constexpr const char* get_examples = R"(Examples:
  shardex get 'x[1:, ::-2][m]' x=wte.npy:S0,S1 m=keep.npy --mesh 2x2 -o out.npy
  shardex get 'x[(x > 0) & ~isnan(x)]' x=act.npy:S0 --mesh 4 -o out.npy
  shardex get x x=act.npy:S0 --mesh 4 --to S1 -o 'piece.{rank}.npy'
)";

constexpr const char* set_examples = R"(Examples:
  shardex set 'x[:, 0] = 0' x=act.npy:S0 --mesh 4 -o out.npy
  shardex set 'x[ids] += g' x=table.npy:S0 ids=ids.npy g=grad.npy:S0 --mesh 4 -o table.npy

+= is numpy.add.at: a position that is repeated is added to each time.
)";

constexpr const char* run_examples = R"(Requests, one a line; each gets one line of JSON in reply:
  {"load": {"name": "x", "path": "x.npy", "mesh": "2x2", "layout": "S0,S1"}}
  {"get": {"name": "y", "expr": "x[::-1]", "layout": "R,S0"}}
  {"set": {"target": "y[[0, 0, 2]]", "value": "1.5", "accumulate": true}}
  {"describe": {"name": "y"}}
  {"save": {"name": "y", "path": "y.npy"}}
  {"drop": {"name": "y"}})";

class CommandLine {
 public:
  CommandLine() {
    app_.footer(overview);
    app_.set_version_flag("--version", "shardex " SHARDEX_VERSION);
    app_.require_subcommand(0, 1);
    app_.get_formatter()->column_width(28);
    add_get();
    add_set();
    add_info();
    add_run();
  }

  std::variant<Options, int> parse(int argc, const char* const* argv, bool speaks) {
    try {
      app_.parse(argc, argv);
      if (!app_.get_subcommands().empty()) {
        options_.device = device_ == "cuda" ? DeviceKind::cuda : DeviceKind::cpu;
        return options_;
      }
      if (speaks) std::cerr << app_.help();
    } catch (const CLI::Success& request) {
      return speaks ? app_.exit(request) : 0;
    } catch (const CLI::ParseError& error) {
      const std::vector<CLI::App*> verbs = app_.get_subcommands();
      if (speaks) {
        std::cerr << "shardex: " << error.what() << "; see shardex "
                  << (verbs.empty() ? "" : verbs[0]->get_name() + " ") << "--help\n";
      }
    }
    return usage_status;
  }

 private:
  CLI::App& add_verb(Options::Verb verb, const std::string& name, const std::string& purpose) {
    return *app_.add_subcommand(name, purpose)->callback([this, verb] { options_.verb = verb; });
  }

  void add_job_options(CLI::App& verb) {
    verb.add_option("--device", device_, "Where tensors live: cpu (the default) or cuda")
        ->transform(CLI::IsMember({"cpu", "cuda"}, CLI::ignore_case).description(""))
        ->type_name("DEVICE");
    verb.add_option_function<int>(
            "-n,--ranks", [this](int ranks) { options_.ranks = ranks; },
            "Ranks to start without mpirun; by default, as the meshes need")
        ->type_name("N");
  }

  void add_input_options(CLI::App& verb) {
    verb.add_option("inputs", options_.inputs, "NAME=FILE.npy or NAME=FILE.npy:LAYOUT")
        ->type_name("");
    verb.add_option("--mesh", options_.mesh, "The mesh of the inputs")->type_name("MESH");
    verb.add_option("--dtype", options_.dtypes, "For a file that cannot say: x=bfloat16")
        ->allow_extra_args(false)
        ->type_name("NAME=DTYPE");
    verb.add_flag("--json", options_.json, "Print the reply as JSON");
    add_job_options(verb);
  }

  void add_get() {
    CLI::App& get = add_verb(Options::Verb::get, "get", "Evaluate an expression on .npy files");
    get.footer(std::string(get_examples) + text_forms);
    get.add_option("expression", options_.expression, "In NumPy's syntax, in quotes")
        ->type_name("")
        ->required();
    get.add_option("-o,--output", options_.output, "Save the result here")->type_name("FILE");
    get.add_option("--to", options_.to_layout, "Reshard the result")->type_name("LAYOUT");
    get.add_option("--to-mesh", options_.to_mesh, "Move the result")->type_name("MESH");
    add_input_options(get);
  }

  void add_set() {
    CLI::App& set = add_verb(Options::Verb::set, "set", "Write through an index, and save");
    set.footer(std::string(set_examples) + text_forms);
    set.add_option("assignment", options_.expression, "'TARGET = VALUE' or 'TARGET += VALUE'")
        ->type_name("")
        ->required();
    set.add_option("-o,--output", options_.output, "Where to save it; may be the input")
        ->type_name("FILE")
        ->required();
    add_input_options(set);
  }

  void add_info() {
    CLI::App& info = add_verb(Options::Verb::info, "info", "Show what .npy files hold");
    info.footer("Example:\n  shardex info act.npy mask.npy");
    info.add_option("files", options_.inputs, ".npy files")->type_name("")->required();
    info.add_option("--dtype", options_.dtypes, "For files that cannot say: bfloat16")
        ->allow_extra_args(false)
        ->type_name("DTYPE");
    info.add_flag("--json", options_.json, "Print one line of JSON for each");
  }

  void add_run() {
    CLI::App& run = add_verb(Options::Verb::run, "run", "Run a file of JSON requests");
    run.footer(run_examples);
    run.add_option("file", options_.script, "The requests; - is standard input")
        ->type_name("")
        ->required();
    run.add_flag("--keep-going", options_.keep_going, "Go on after a request fails");
    add_job_options(run);
  }

  CLI::App app_{"NumPy's indexing on tensors that are sharded over MPI ranks.", "shardex"};
  Options options_;
  std::string device_;
};

}  // namespace

std::variant<Options, int> parse_options(int argc, const char* const* argv, bool speaks) {
  return CommandLine().parse(argc, argv, speaks);
}

}  // namespace shardex::detail
