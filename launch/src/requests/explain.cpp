#include "launch/src/requests/explain.h"

#include <map>

#include "launch/src/requests/messages.h"
#include "launch/src/requests/request_json.h"
#include "mesh/src/fail.h"
#include "mesh/src/text.h"
#include "ops/src/analysis/expression/tree.h"
#include "shardex/explain.h"

namespace shardex::detail {
namespace {

using Proto = v1::Explanation;

void fill(Proto::Amount& message, const Amount& amount) {
  const bool says_nothing = amount.bytes == 0 && amount.precision == Amount::Precision::at_least;
  if (amount.bytes.is_unknown() || says_nothing) return;
  message.set_precision(amount.precision == Amount::Precision::exact     ? Proto::Amount::EXACT
                        : amount.precision == Amount::Precision::at_most ? Proto::Amount::AT_MOST
                                                                         : Proto::Amount::AT_LEAST);
  if (const std::optional<std::int64_t> number = amount.bytes.number()) {
    message.set_bytes(*number);
  } else {
    message.set_formula(to_string(amount.bytes));
  }
}

void fill(Proto::Transfers::Busiest& message, const Explanation::Transfers::Busiest& busiest) {
  message.set_number(busiest.number);
  message.set_bytes(busiest.bytes);
}

void fill(Proto::Transfers& message, const Explanation::Transfers& transfers) {
  message.set_count(transfers.count);
  if (transfers.count == 0) return;
  for (const auto& [sender, receiver, bytes, box] : transfers.messages) {
    Proto::Transfers::Message& entry = *message.add_messages();
    entry.set_sender(sender);
    entry.set_receiver(receiver);
    entry.set_bytes(bytes);
    if (box) entry.set_box(to_string(*box));
  }
  fill(*message.mutable_busiest_sender(), transfers.busiest_sender);
  fill(*message.mutable_busiest_receiver(), transfers.busiest_receiver);
  message.set_group_size(transfers.group_size);
  for (const std::vector<std::int64_t>& row : transfers.matrix) {
    message.add_matrix()->mutable_bytes()->Add(row.begin(), row.end());
  }
  if (!transfers.nodes) return;
  Proto::Transfers::Nodes& nodes = *message.mutable_nodes();
  nodes.set_bytes_inside(transfers.nodes->bytes_inside);
  nodes.set_bytes_between(transfers.nodes->bytes_between);
  fill(*nodes.mutable_busiest_sender(), transfers.nodes->busiest_sender);
}

v1::Reply reply_for(const Explanation& explanation) {
  const SymbolicSpec& result = explanation.result;
  v1::Reply reply;
  Proto& message = *reply.mutable_explanation();
  for (const Length& length : result.shape) {
    reply.add_shape(length.number().value_or(-1));
    message.add_shape(to_string(length));
  }
  reply.set_dtype(to_string(result.dtype));
  if (result.mesh) {
    reply.set_layout(to_string(result.placements));
    reply.set_mesh(to_string(*result.mesh));
  }
  reply.set_bytes_moved(explanation.bytes_moved.number().value_or(0));
  reply.set_control_bytes(explanation.control_bytes.number().value_or(0));
  for (const Fact& fact : explanation.facts.list()) message.add_facts(to_string(fact));
  message.set_is_view(explanation.is_view);
  message.set_written(explanation.written);
  fill(*message.mutable_bytes_moved(), explanation.bytes_moved);
  fill(*message.mutable_control_bytes(), explanation.control_bytes);
  fill(*message.mutable_bytes_gathered(), explanation.bytes_gathered);
  fill(*message.mutable_peak_bytes(), explanation.peak_bytes);
  if (explanation.transfers) fill(*message.mutable_transfers(), *explanation.transfers);
  return reply;
}

SymbolicSpec input_spec(const std::string& name, const std::string& text,
                        const std::optional<Mesh>& mesh) {
  if (!is_free_name(name)) {
    fail(ErrorKind::value, "explain",
         "got an input called '{:.80}'; expected a name that an expression can use", name);
  }
  try {
    return parse_spec(text, mesh);
  } catch (const Error& error) {
    fail(error.kind(), error.operation(), "input {}: {}", name, error.message());
  }
}

}  // namespace

v1::Reply explain_request(const v1::Request::Explain& request, SymbolicInputs loaded,
                          const std::optional<Mesh>& everyone) {
  required("explain", "expr", request.expr());
  std::optional<Mesh> mesh = parse_if_given(request.input_mesh(), parse_mesh);
  if (!mesh) mesh = everyone;
  // In order of name, so that every rank finds the same mistake first.
  const std::map<std::string, std::string> inputs(request.inputs().begin(), request.inputs().end());
  for (const auto& [name, text] : inputs) {
    loaded.insert_or_assign(name, input_spec(name, text, mesh));
  }
  ExplainOptions options;
  options.facts = parse_if_given(request.facts(), parse_facts).value_or(Facts());
  if (request.ranks_per_node() != 0) options.ranks_per_node = request.ranks_per_node();
  options.to = parse_if_given(request.layout(), parse_placements);
  options.to_mesh = parse_if_given(request.mesh(), parse_mesh);
  if (options.to && !options.to_mesh && !parse_statement(request.expr()).target) {
    Facts facts = options.facts;
    if (!infer(request.expr(), loaded, facts).mesh) options.to_mesh = mesh;
  }

  const Explanation explanation = explain(request.expr(), loaded, options);
  v1::Reply reply = reply_for(explanation);
  if (request.text()) reply.mutable_explanation()->set_text(valid_utf8(to_string(explanation)));
  if (request.svg()) reply.mutable_explanation()->set_svg(valid_utf8(to_svg(explanation)));
  return reply;
}

}  // namespace shardex::detail
