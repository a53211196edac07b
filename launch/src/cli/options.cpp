#include "launch/src/cli/options.h"

#include <fmt/core.h>
#include <unistd.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <climits>
#include <functional>
#include <iostream>

#include "mesh/src/text.h"

namespace shardex::detail {
namespace {

constexpr int usage_status = 2;

constexpr const char* overview = R"(Examples:
  shardex get 'x[:, 1:][m]' x=act.npy:S0,S1 m=mask.npy --mesh 2x2 -o out.npy
  shardex set 'x[:, 0] = 0' x=act.npy:S0 --mesh 4 -o out.npy
  shardex explain 'x[:, 1:]' x=float32[8,4096,1024]:S0,S1 --mesh 2x4 --to S0,S1
  shardex info act.npy
  shardex checkpoint split gpt2 tp4 --ranks 4 --rules gpt2
  mpirun -n 4 shardex run requests.jsonl
  shardex serve x=act.npy:S0,S1 --mesh 2x2 --listen 127.0.0.1:7450

Without mpirun, shardex starts as many ranks as the mesh has. Each verb has its own --help.)";

constexpr const char* text_forms = R"(
A mesh is 4, 2x2, dp=2,tp=4, or tp=2@4,5 for chosen ranks.
A layout has one entry for each mesh dimension: R (replicated), S0 (sharded along axis 0),
S0[3,0,5] (with these sizes), S0{8,4} (each of these segments on its own), S0zigzag,
P or Pmax (a pending sum or maximum), Only2 (on coordinate 2).
An input without a layout is a local array on every rank. {rank} in a path names one file a rank.)";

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

constexpr const char* explain_examples = R"(Examples:
  shardex explain 'x[:, 1:]' x=float32[8,4096,1024]:S0,S1 --mesh 2x4 --to S0,S1 --svg shift.svg
  shardex explain 'x[ids] += v' x=float32[999,64]:S0 ids=int64[80] v=float32[80,64]:S0 --mesh 4
  shardex explain x x=bfloat16[65536,65536]:S0 --mesh 4096 --to S1 --ranks-per-node 8
  shardex explain 'x[:, 2:][m]' x=float32[B,S,1024]:S0,S1 m=bool[B] --mesh 2x4 --facts 'S >= 3'

It needs no ranks and no data. A length is a number, a name, or -1 for unknown.
)";

constexpr const char* checkpoint_examples = R"(Examples:
  shardex checkpoint split distilgpt2 tp4 --ranks 4 --rules auto
  shardex checkpoint split tp4 tp3 --ranks 3
  shardex checkpoint merge tp3 merged.safetensors
  shardex checkpoint merge step-900 model --prefix model.
  shardex checkpoint merge model start --format dcp
  shardex checkpoint rules llama > rules.json

A source is a file of safetensors, torch.save or numpy.savez, a Hugging Face folder, a PyTorch
distributed checkpoint (DCP), or a split folder. Rules are a JSON list:
  [{"match": "*.c_attn.weight", "axis": 1, "segments": [768, 768, 768], "head_size": 64},
   {"match": "*.wte.weight", "axis": 0, "pad": 64}]
The first rule that matches a tensor's name applies, and other tensors are replicated.)";

constexpr const char* run_examples = R"(Requests, one a line; each gets one line of JSON in reply:
  {"load": {"name": "x", "path": "x.npy", "mesh": "2x2", "layout": "S0,S1"}}
  {"get": {"name": "y", "expr": "x[::-1]", "layout": "R,S0"}}
  {"set": {"target": "y[[0, 0, 2]]", "value": "1.5", "accumulate": true}}
  {"describe": {"name": "y"}}
  {"save": {"name": "y", "path": "y.npy"}}
  {"drop": {"name": "y"}})";

constexpr const char* serve_examples = R"(Example:
  shardex serve x=act.npy:S0,S1 --mesh 2x2 --root data --listen 127.0.0.1:7450
  shardex get 'x[1:, ::2]' --connect 127.0.0.1:7450 -o out.npy

It prints its address once it is ready, and logs each call to standard error.
Without --token-file it makes a token, which your own clients on this machine find by the address.
An address other than loopback needs --tls-cert, --tls-key and --token-file.)";

constexpr const char* doctor_examples = R"(Examples:
  shardex doctor
  srun --mpi=pmix shardex doctor --device cuda

Start it as you would start your job. It exits with 0 if an exchange between all ranks gives the
right values, whatever it warns of.)";

class CommandLine {
 public:
  CommandLine() {
    app_.footer(overview);
    app_.set_version_flag("--version", "shardex " SHARDEX_VERSION);
    app_.require_subcommand(0, 1);
    app_.get_formatter()->column_width(28);
    add_get();
    add_set();
    add_explain();
    add_info();
    add_checkpoint();
    add_run();
    add_serve();
    add_server_verbs();
    add_doctor();
  }

  std::variant<Options, int> parse(int argc, const char* const* argv, bool speaks) {
    try {
      app_.parse(argc, argv);
      if (!app_.get_subcommands().empty()) {
        if (options_.verb == Options::Verb::set && options_.output.empty() &&
            !options_.service.connect) {
          throw CLI::RequiredError("--output");
        }
        options_.device = device_ == "cuda" ? DeviceKind::cuda : DeviceKind::cpu;
        options_.verb_name = innermost_verb()->get_name();
        return options_;
      }
      if (speaks) std::cerr << app_.help();
    } catch (const CLI::Success& request) {
      return speaks ? app_.exit(request) : 0;
    } catch (const CLI::ParseError& error) {
      if (speaks) std::cerr << "shardex: " << mistake(error) << "\n";
    }
    return usage_status;
  }

 private:
  /// The verb that was given, such as `split` within `checkpoint`. Without one, the program.
  [[nodiscard]] const CLI::App* innermost_verb() const {
    const CLI::App* verb = &app_;
    while (!verb->get_subcommands().empty()) verb = verb->get_subcommands()[0];
    return verb;
  }

  [[nodiscard]] std::string mistake(const CLI::ParseError& error) const {
    const CLI::App* verb = innermost_verb();
    std::string command = verb->get_name();
    for (const CLI::App* outer = verb->get_parent(); outer != nullptr;
         outer = outer->get_parent()) {
      command.insert(0, outer->get_name() + " ");
    }
    const std::vector<const CLI::App*> choices = verb->get_subcommands({});
    const std::vector<std::string> rest = verb->remaining();
    if (choices.empty() || rest.empty() || rest[0].starts_with('-')) {
      return fmt::format("{}; see {} --help", error.what(), command);
    }
    return fmt::format("got the verb {}; expected one of {}; see {} --help", shown(rest[0]),
                       join(choices, ", ", std::mem_fn(&CLI::App::get_name)), command);
  }

  CLI::App& add_verb(Options::Verb verb, const std::string& name, const std::string& purpose) {
    return *app_.add_subcommand(name, purpose)->callback([this, verb] { options_.verb = verb; });
  }

  void add_processes_option(CLI::App& verb, const std::string& by_default) {
    verb.add_option_function<int>(
            "-n,--processes", [this](int count) { options_.processes = count; },
            "Processes to start without mpirun; by default " + by_default)
        ->type_name("N");
  }

  void add_job_options(CLI::App& verb, const std::string& processes = "as the meshes need") {
    verb.add_option("--device", device_, "Where tensors live: cpu (the default) or cuda")
        ->transform(CLI::IsMember({"cpu", "cuda"}, CLI::ignore_case).description(""))
        ->type_name("DEVICE");
    add_processes_option(verb, processes);
  }

  void add_input_options(CLI::App& verb) {
    verb.add_option("inputs", options_.inputs,
                    "NAME=FILE or NAME=FILE:LAYOUT; .npy or a checkpoint")
        ->type_name("");
    verb.add_option("--mesh", options_.mesh, "The mesh of the inputs")->type_name("MESH");
    verb.add_option("--dtype", options_.dtypes, "For a file that cannot say: x=bfloat16")
        ->allow_extra_args(false)
        ->type_name("NAME=DTYPE");
    verb.add_option("--tensor", options_.tensors, "Which tensor of a checkpoint: x=wte.weight")
        ->allow_extra_args(false)
        ->type_name("NAME=TENSOR");
    add_job_options(verb);
  }

  void add_json_flag(CLI::App& verb) {
    verb.add_flag("--json", options_.json, "Print the reply as JSON");
  }

  // Returns --connect itself.
  CLI::Option* add_connect_options(CLI::App& verb) {
    Options::Service& options = options_.service;
    CLI::Option* connect = verb.add_option_function<std::string>(
        "--connect", [&options](const std::string& address) { options.connect = address; },
        "Have this server do it; see shardex serve");
    connect->option_text("HOST:PORT")->group("On a server");
    for (const char* local : {"--device", "-n"}) {
      CLI::Option* option = verb.get_option_no_throw(local);
      if (option != nullptr) option->option_text(option->get_type_name())->excludes(connect);
    }
    const auto with = [&](CLI::Option* option, const char* type) {
      option->option_text(type)->needs(connect)->group("On a server");
    };
    with(verb.add_option("--token-file", options.token_file,
                         "The token of a server that was given one")
             ->check(filled_),
         "FILE");
    with(verb.add_option("--tls-ca", options.tls_ca, "Use TLS, and trust these certificates")
             ->check(filled_),
         "FILE");
    with(verb.add_option("--timeout", options.timeout, "For each call")->check(seconds_),
         "SECONDS");
    if (verb.get_name() == "get") {
      with(verb.add_option("--as", options.keep_as, "Keep the result there")->check(filled_),
           "NAME");
    }
    if (verb.get_name() == "get" || verb.get_name() == "set") {
      with(verb.add_flag("--keep-inputs", options.keep_inputs,
                         "Keep them there, under names that are free"),
           " ");
    }
    return connect;
  }

  void add_get() {
    CLI::App& get = add_verb(Options::Verb::get, "get", "Evaluate an expression on files");
    get.footer(std::string(get_examples) + text_forms);
    get.add_option("expression", options_.expression, "In NumPy's syntax, in quotes")
        ->type_name("")
        ->required();
    get.add_option("-o,--output", options_.output, "Save the result here")->type_name("FILE");
    get.add_option("--to", options_.to_layout, "Reshard the result")->type_name("LAYOUT");
    get.add_option("--to-mesh", options_.to_mesh, "Move the result")->type_name("MESH");
    add_input_options(get);
    add_json_flag(get);
    add_connect_options(get);
  }

  void add_set() {
    CLI::App& set = add_verb(Options::Verb::set, "set", "Write through an index, and save");
    set.footer(std::string(set_examples) + text_forms);
    set.add_option("assignment", options_.expression, "'TARGET = VALUE' or 'TARGET += VALUE'")
        ->type_name("")
        ->required();
    set.add_option("-o,--output", options_.output, "Where to save it; may be the input")
        ->type_name("FILE");
    add_input_options(set);
    add_json_flag(set);
    add_connect_options(set);
  }

  void add_explain() {
    CLI::App& explain =
        add_verb(Options::Verb::explain, "explain", "Show what a read or a write costs");
    explain.footer(std::string(explain_examples) + text_forms);
    explain.add_option("expression", options_.expression, "In NumPy's syntax, in quotes")
        ->type_name("")
        ->required();
    explain.add_option("inputs", options_.inputs, "NAME=DTYPE[SHAPE]:LAYOUT, or as for get")
        ->type_name("");
    explain.add_option("--mesh", options_.mesh, "The mesh of the inputs")->type_name("MESH");
    explain.add_option("--to", options_.to_layout, "Reshard the result")->type_name("LAYOUT");
    explain.add_option("--to-mesh", options_.to_mesh, "Move the result")->type_name("MESH");
    explain.add_option("--facts", options_.facts, "What is known of named lengths: 'S >= 3'")
        ->allow_extra_args(false)
        ->type_name("FACTS");
    explain.add_option("--ranks-per-node", options_.ranks_per_node, "Separate traffic by nodes")
        ->check(CLI::Range(1, INT_MAX).description(""))
        ->type_name("N");
    explain.add_option("--svg", options_.svg, "Also draw it; - prints the picture alone")
        ->type_name("FILE");
    add_json_flag(explain);
    add_connect_options(explain);
  }

  void add_info() {
    CLI::App& info = add_verb(Options::Verb::info, "info", "Show what files and checkpoints hold");
    info.footer("Examples:\n  shardex info act.npy model.safetensors\n  shardex info tp4 --verify");
    info.add_option("files", options_.inputs, "Files of tensors, or checkpoint folders")
        ->type_name("")
        ->required();
    info.add_option("--dtype", options_.dtypes, "For files that cannot say: bfloat16")
        ->allow_extra_args(false)
        ->type_name("DTYPE");
    info.add_flag("--json", options_.json, "Print one line of JSON for each");
    info.add_flag("--verify", options_.checkpoint.verify, "Check the checksums of a split folder");
    add_pass_options(info);
    add_connect_options(info);
  }

  void add_pass_options(CLI::App& verb) {
    add_processes_option(verb, "1");
    options_.checkpoint.progress = ::isatty(STDERR_FILENO) != 0;
    verb.add_flag("--progress,!--no-progress", options_.checkpoint.progress,
                  "Show a progress bar; by default on a terminal");
  }

  CLI::App& add_conversion(CLI::App& parent, Options::Verb verb, const std::string& name,
                           const std::string& purpose, const std::string& output) {
    Options::Checkpoint& options = options_.checkpoint;
    CLI::App& job = *parent.add_subcommand(name, purpose);
    job.callback([this, verb] { options_.verb = verb; });
    job.add_option("source", options.source, "A file or a folder")->type_name("")->required();
    job.add_option("output", options.path, output)->type_name("")->required();
    job.add_option("--memory", options.memory, "The most that a process uses; by default 256MiB")
        ->type_name("SIZE");
    job.add_option("--prefix", options.prefix, "Take only names that begin with this, less it")
        ->type_name("TEXT");
    job.add_flag("--dry-run", options.dry_run, "List what would be written");
    job.add_flag("--no-verify", options.no_verify, "Skip the checksums of the source");
    job.add_flag("--no-sync", options.no_sync, "Do not wait for the disk");
    job.add_flag("--json", options_.json, "Print the reply as JSON");
    add_pass_options(job);
    add_connect_options(job);
    return job;
  }

  void add_checkpoint() {
    Options::Checkpoint& options = options_.checkpoint;
    CLI::App& parent = *app_.add_subcommand("checkpoint", "Split, merge and convert models");
    parent.footer(checkpoint_examples)->require_subcommand(1);
    CLI::App& split = add_conversion(parent, Options::Verb::split, "split",
                                     "Cut a model into pieces", "The folder for the pieces");
    split.add_option("--ranks", options.ranks, "The number of pieces")->type_name("N")->required();
    split
        .add_option("--rules", options.rules,
                    "auto, a model type or a file; a split folder needs none")
        ->type_name("RULES");
    split.add_option("--config", options.config, "Settings for the rules; by default config.json")
        ->type_name("FILE");
    CLI::App& merge = add_conversion(parent, Options::Verb::merge, "merge", "Write whole tensors",
                                     "A .safetensors file, or a folder");
    merge.add_option("--file-size", options.file_size, "Of each file in a folder; by default 5GB")
        ->type_name("SIZE");
    merge.add_option("--format", options.format, "safetensors, which is the default, or dcp")
        ->type_name("FORMAT");
    parent.add_subcommand("rules", "Print the rules that come with Shardex")
        ->callback([this] { options_.verb = Options::Verb::rules; })
        ->add_option("name", options.rules,
                     "A model type, such as llama; without one, all are listed")
        ->type_name("");
  }

  void add_run() {
    CLI::App& run = add_verb(Options::Verb::run, "run", "Run a file of JSON requests");
    run.footer(run_examples);
    run.add_option("file", options_.script, "The requests; - is standard input")
        ->type_name("")
        ->required();
    run.add_flag("--keep-going", options_.keep_going, "Go on after a request fails");
    add_job_options(run);
    add_connect_options(run);
  }

  void add_serve() {
    Options::Service& options = options_.service;
    CLI::App& serve = add_verb(Options::Verb::serve, "serve", "Keep tensors, and slice on request");
    serve.footer(serve_examples);
    add_input_options(serve);
    const auto text = [&](const char* name, std::string& value, const char* type,
                          const char* help) {
      return serve.add_option(name, value, help)->type_name(type);
    };
    text("--listen", options.listen, "HOST:PORT", "By default a free port of 127.0.0.1");
    text("--root", options.root, "FOLDER", "Where clients may use files; by default nowhere");
    for (CLI::Option* path :
         {text("--state", options.state, "FOLDER",
               "Save the tensors here at a stop, and load them at the start"),
          text("--token-file", options.token_file, "FILE",
               "Demand this token; by default one is made"),
          text("--tls-cert", options.tls_cert, "FILE", "Use TLS, with this PEM certificate chain"),
          text("--tls-key", options.tls_key, "FILE", "Its private key")}) {
      path->check(filled_);
    }
    text("--memory", options.memory, "SIZE", "The quota of each rank, such as 8GiB; 0 for none");
    serve.add_flag("--read-only", options.read_only, "Let clients change nothing");
    const auto limit = [&](const char* name, int& value, const char* help) {
      serve.add_option(name, value, help)
          ->check(CLI::Range(1, 1'000'000).description(""))
          ->type_name("N")
          ->capture_default_str();
    };
    limit("--max-tensors", options.max_tensors, "Names");
    limit("--max-queue", options.max_queue, "Calls that wait for their turn");
    limit("--max-transfers", options.max_transfers, "Open uploads and downloads of over 1 MiB");
    serve
        .add_option("--stall-timeout", options.stall_timeout, "Cancel a transfer that stands still")
        ->check(seconds_)
        ->type_name("SECONDS")
        ->capture_default_str();
  }

  void add_server_verbs() {
    for (CLI::App* verb :
         {&add_verb(Options::Verb::list, "list", "Show a server's tensors"),
          &add_verb(Options::Verb::statistics, "statistics", "Show a server's statistics"),
          &add_verb(Options::Verb::stop, "stop", "Stop a server")}) {
      add_json_flag(*verb);
      add_connect_options(*verb)->required();
    }
  }

  void add_doctor() {
    CLI::App& doctor = add_verb(Options::Verb::doctor, "doctor", "Check MPI, UCX, GPUs and cores");
    doctor.footer(doctor_examples);
    add_job_options(doctor, "2");
  }

  CLI::App app_{"NumPy's indexing on tensors that are sharded over processes.", "shardex"};
  Options options_;
  std::string device_;
  CLI::Validator seconds_ = CLI::Range(1e-3, 1e9).description("");
  // An unset variable of the shell must not turn a guard off.
  CLI::Validator filled_{
      [](const std::string& text) -> std::string {
        return text.empty() ? "got an empty value; give one, or leave the option out" : "";
      },
      ""};
};

}  // namespace

std::variant<Options, int> parse_options(int argc, const char* const* argv, bool speaks) {
  return CommandLine().parse(argc, argv, speaks);
}

}  // namespace shardex::detail
