#include <shardex/paddle_proto.h>
#include <shardex/proto.h>

#include <array>
#include <complex>
#include <memory>

#include "check.h"

namespace {

namespace pd = sx::paddle;

void meshes() {
  const sx::Mesh mesh({{"dp", 2}, {"tp", 2}});
  const sx::Mesh moved({sx::Mesh::Dim{.name = "tp", .size = 2}}, {5, 4});
  CHECK(mesh.ndim() == 2 && mesh.size() == 4 && mesh.dims()[1] == sx::Mesh::Dim{"tp", 2});
  CHECK(moved.ranks() == std::vector{5, 4} && moved.position(4) == 1 && !moved.position(0));
  CHECK(mesh.coordinates(2) == std::vector{1, 0});
  CHECK(mesh.same_grid(sx::parse_mesh("2x2")) && mesh != sx::parse_mesh("2x2"));
  CHECK(sx::to_string(moved) == "tp=2@5,4" && printed(mesh) == "dp=2,tp=2");
  static_assert(sx::Mesh::max_dims >= 32 && sx::Mesh::max_size >= 1 << 24 && sx::max_axes >= 64);
  CHECK(sx::element_count({3, 4}) == 12 && sx::to_string(sx::Shape{3, 4}) == "[3, 4]");
}

void layouts() {
  const sx::Placements all{sx::Replicate(), sx::Shard(0, {1, 2}, sx::Direction::backward),
                           sx::Partial(sx::ReduceOp::max), sx::Only(1)};
  CHECK(sx::parse_placements("R,S0back[1,2],Pmax,Only1") == all);
  CHECK(sx::to_string(all) == "R,S0back[1,2],Pmax,Only1");
  const sx::Placement& second = all[1];
  const auto& shard = std::get<sx::Shard>(second);
  CHECK(shard.axis == 0 && shard.sizes.size() == 2 && shard.direction != sx::Direction::forward);
  CHECK(sx::Partial().op == sx::ReduceOp::sum && sx::Only(1).coordinate == 1);
  CHECK(sx::to_string(sx::ReduceOp::prod) == "prod" && sx::to_string(sx::ReduceOp::min) == "min" &&
        sx::to_string(sx::ReduceOp::avg) == "avg");

  const sx::Mesh mesh = sx::parse_mesh("2x2");
  const sx::Layout layout(mesh, {5, 4}, {sx::Shard(0), sx::Partial()});
  CHECK(layout.mesh() == mesh && layout.shape() == sx::Shape{5, 4} && layout.ndim() == 2);
  CHECK(layout.sizes(0) == sx::Shape{3, 2} && layout.pending() == sx::ReduceOp::sum);
  CHECK(sx::Layout(mesh, {5, 4}, layout.placements()) == layout);
  CHECK(sx::to_string(layout) == "[5, 4] S0,P on 2x2" && printed(layout) == sx::to_string(layout));
  const sx::Box box{.offset = {3, 0}, .shape = {2, 4}};
  CHECK(layout.box(3) == box && printed(box) == "[3:5, 0:4]" && sx::to_string(box) == printed(box));

  const sx::Spec spec(sx::DType::int8, layout);
  CHECK(spec.dtype() == sx::DType::int8 && spec.layout() == layout && spec.ndim() == 2);
  CHECK(sx::to_string(sx::Spec(sx::DType::int8, spec.shape())) == "int8[5, 4]");

  const sx::v1::Layout message = sx::to_proto(layout);
  CHECK(sx::from_proto(message) == layout && sx::from_proto(sx::to_proto(mesh)) == mesh);
}

void plans() {
  const sx::Mesh mesh = sx::parse_mesh("2");
  const std::array nodes{0, 1};
  const sx::Plan plan =
      sx::plan(sx::Layout(mesh, {5}, {sx::Shard(0)}), sx::Layout(mesh, {5}), 1, nodes);
  CHECK(plan.rank == 1 && plan.elements_sent() == 2 && plan.elements_received() == 3);
  const sx::Plan::Step& step = plan.move;
  const sx::Plan::Send& send = step.sends.at(0);
  const sx::Plan::Receive& receive = step.receives.at(0);
  const sx::Plan::Region& region = receive.box;
  CHECK(send.to == 0 && sx::Box(send.box) == sx::Box{{3}, {2}});
  CHECK(receive.from[0] == 0 && receive.only_from(0) && region.offset[0] + region.shape[0] == 3);
  CHECK(plan.share.sends.empty() && plan.identity.empty() && !plan.fold_op && !plan.identity_op);
  CHECK(!sx::to_string(plan).empty() && printed(plan) == sx::to_string(plan));
}

void errors() {
  const sx::Error own(sx::ErrorKind::file, "load", "gone", std::errc::no_such_file_or_directory);
  CHECK(own.operation() == "load" && own.message() == "gone");
  CHECK(own.code() == std::errc::no_such_file_or_directory);
  CHECK(sx::to_proto(own).message() == static_cast<const std::runtime_error&>(own).what());
  const sx::Array x = sx::Array::zeros({2}, sx::DType::int8);
  CHECK(error_of([&] { (void)x[2]; }).kind() == sx::ErrorKind::index);
  CHECK(error_of([&] { (void)x.item(); }).kind() == sx::ErrorKind::value);
  CHECK(error_of([&] { (void)sx::parse_dtype("text"); }).kind() == sx::ErrorKind::type);
  CHECK(error_of([&] { x.set(0, 300); }).kind() == sx::ErrorKind::overflow);
  CHECK(error_of([&] { (void)sx::Device::cuda(sx::Device::cuda_count(), {}); }).kind() ==
        sx::ErrorKind::device);
  for (const auto kind : {sx::ErrorKind::memory, sx::ErrorKind::timeout, sx::ErrorKind::other}) {
    CHECK(sx::Error(kind, "mine", "").kind() == kind);
  }
}

void numbers() {
  using enum sx::DType;
  std::string names;
  int bytes = 0;
  for (const sx::DType dtype : {bool_, int8, int16, int32, int64, uint8, uint16, uint32, uint64,
                                float16, bfloat16, float32, float64, complex64, complex128}) {
    CHECK(sx::parse_dtype(sx::to_string(dtype)) == dtype);
    names += printed(dtype);
    bytes += sx::item_size(dtype);
  }
  CHECK(names.starts_with("boolint8int16") && bytes == 71);
  static_assert(sx::Number<std::complex<float>> && sx::dtype_of<std::uint16_t>() == uint16);
  const sx::Scalar half = 0.5;
  CHECK(half.dtype() == float64 && half.as<float>() == 0.5F && sx::to_string(half) == "0.5");
  CHECK(half.value() == sx::Scalar::Value(0.5));

  const sx::Operand operand = sx::Array::zeros({2, 3}, int8);
  CHECK(operand.dtype() == int8 && operand.ndim() == 2 && operand.shape() == sx::Shape{2, 3});
  CHECK(sx::to_string(sx::Operand(operand.spec())) == "int8[2, 3]");
  CHECK(sx::to_string(sx::Operand(half)) == "0.5" && sx::to_string(sx::Operand(3)) == "3");
}

void arrays() {
  const sx::Device host;
  CHECK(host.kind() == sx::DeviceKind::cpu && host.kind() != sx::DeviceKind::cuda);
  CHECK(host.ordinal() == 0 && host.stream() == nullptr && sx::to_string(host) == "cpu");
  host.synchronize();
  host.release_memory();

  const auto owner = std::make_shared<Numbers>(Numbers{0, 1, 2, 3, 4, 5});
  const sx::Array columns =
      sx::Array::wrap(owner->data(), {3, 2}, sx::DType::int64, {1, 3}, host, owner);
  CHECK(columns.data() == owner->data() && columns.strides() == sx::Shape{1, 3});
  CHECK(!columns.is_contiguous() && columns.copy().is_contiguous() && columns.device() == host);
  CHECK(columns.size() == 6 && columns.nbytes() == 48 && columns.ndim() == 2);
  const sx::Array x = sx::Array::arange({2, 3}, sx::DType::int64, host);
  CHECK(sx::identical(columns.transpose(), x) && sx::identical(x.transpose({1, 0}), columns));
  CHECK(sx::identical(x.reshape({6}).to(host), sx::Array::from(*owner)));
  CHECK(x.astype(sx::DType::float16).dtype() == sx::DType::float16);
  CHECK(sx::Array().size() == 0 && sx::Array::empty({4}, sx::DType::int8, host).size() == 4);
  CHECK(sx::Array::full({}, 7, sx::DType::int8, host).item() == sx::Scalar(7));
  CHECK(printed(x[0]) == "int64[3] {0, 1, 2}");

  DLManagedTensorVersioned* lent = sx::to_dlpack(x, {});
  DLManagedTensor* legacy = sx::to_legacy_dlpack(columns, {});
  CHECK(sx::from_dlpack(lent, host, sx::Intent::read).data() == x.data());
  CHECK(sx::from_dlpack(sx::to_dlpack(x), host, sx::Intent::read_write).data() == x.data());
  CHECK(sx::identical(sx::from_dlpack(legacy, host), columns));
}

void indexing() {
  const sx::Array x = sx::Array::arange({2, 3});
  const sx::Index index{sx::ellipsis, sx::Slice{.start = 2, .stop = 0, .step = -1}, sx::new_axis};
  CHECK(index.is_basic() && values(x[index]) == Numbers{2, 1, 5, 4});
  CHECK(printed(index) == "..., 2:0:-1, None" && sx::to_string(index) == printed(index));
  const sx::IndexItem::Value& first = index.items()[0].value();
  CHECK(std::holds_alternative<sx::Ellipsis>(first) && !std::holds_alternative<sx::NewAxis>(first));
  CHECK(values(x[sx::Index(std::vector<sx::IndexItem>{1, 2})]) == Numbers{5});
  CHECK(values(x[{sx::all, std::vector{2, 0}}]) == values(x[sx::parse_index(":, [2, 0]")]));
  CHECK(values(x[(x > 0) & (x <= 2) & ~(x == 2)]) == Numbers{1});
  CHECK(values(x[((x < 1) | (5 <= x)) ^ (x != x)]) == Numbers{0, 5});
  CHECK(x[sx::isnan(x)].size() == 0 && values(x[sx::nonzero(x >= 4)]) == Numbers{4, 5});

  const sx::Array mask = sx::Array::from(std::vector{true, false, true});
  const sx::Array pair = sx::Array::from(Numbers{1, 2});
  const sx::Array ones = sx::Array::full({2, 3}, 1, sx::DType::int64);
  CHECK(values(sx::masked_select(x, mask)) == Numbers{0, 2, 3, 5});
  CHECK(values(sx::gather_nd(x, pair)) == Numbers{5});
  CHECK(values(sx::get_grad(x, std::vector{1, 1}, ones)) == Numbers{0, 0, 0, 2, 2, 2});
  const sx::WriteGrad<sx::Array> grad = sx::set_grad(x, 0, 9, ones);
  CHECK(values(grad.target) == Numbers{0, 0, 0, 1, 1, 1} && values(grad.value) == Numbers{3});
  CHECK(sx::identical(sx::accumulate_grad(x, 0, 9, ones).target, ones));
  CHECK(values(sx::masked_select_grad(x, mask, sx::Array::arange({4}))) ==
        Numbers{0, 0, 1, 2, 0, 3});
  CHECK(values(sx::gather_nd_grad(x, pair, pair[1])) == Numbers{0, 0, 0, 0, 0, 2});

  x.set({0, sx::Slice{1, 3}}, 9);
  x.accumulate({1, std::vector{0, 0}}, pair);
  CHECK(values(x) == Numbers{0, 9, 9, 6, 4, 5});
}

void paddle_on_arrays() {
  const sx::Array x = sx::Array::arange({2, 3});
  const pd::Bounds one{pd::Bound(1)};
  CHECK(std::holds_alternative<sx::Operand>(one[0].value()));
  const pd::SliceAttributes row{.axes = {0},
                                .starts = one,
                                .ends = {2},
                                .strides = {},
                                .infer_flags = {1},
                                .decrease_axis = {0},
                                .set_to_1d = false};
  const pd::SliceAttributes even{.axes = {1}, .starts = {0}, .ends = {3}, .strides = {2}};
  const pd::SetValueAttributes column{
      .axes = {1}, .starts = one, .ends = {2}, .steps = one, .decrease_axes = {1}, .none_axes = {}};
  CHECK(values(pd::slice(x, row)) == Numbers{3, 4, 5});
  CHECK(values(pd::strided_slice(x, even)) == Numbers{0, 2, 3, 5});
  CHECK(values(pd::slice_grad(x, row, x[0])) == Numbers{0, 0, 0, 0, 1, 2});
  CHECK(values(pd::strided_slice_grad(x, even, sx::Array::arange({2, 2}))) ==
        Numbers{0, 0, 1, 2, 0, 3});
  CHECK(values(pd::set_value_grad(x, column, 7, x).value) == Numbers{5});
  CHECK(values(pd::set_value(x, column, 7)) == Numbers{0, 7, 2, 3, 7, 5});
  pd::set_value_in_place(x, column, 8);
  CHECK(values(x) == Numbers{0, 8, 2, 3, 8, 5});
}

void paddle_placements() {
  const sx::Mesh mesh = sx::parse_mesh("a=2,b=2");
  const pd::DimsMapping mapping{1, 0};
  const sx::Layout layout(mesh, {4, 4}, pd::to_placements(mapping, mesh));
  CHECK(sx::to_string(layout.placements()) == "S1,S0" && pd::to_dims_mapping(layout) == mapping);
  const pd::ProcessMeshProto mesh_message = pd::to_process_mesh(mesh);
  const pd::TensorDistAttrProto message = pd::to_dist_attr(layout);
  CHECK(pd::to_mesh(mesh_message) == mesh && pd::to_layout(message, {4, 4}) == layout);

  const pd::SliceRule rule(2, {0}, {0});
  const pd::SliceRule::Placed placed = rule.forward(layout.placements());
  CHECK(sx::to_string(placed.input) == "S1,R" && sx::to_string(placed.output) == "S0,R");
  CHECK(rule.backward(placed.output) == placed);
  CHECK(rule.gradient(placed.input, placed.output) == placed);
}

}  // namespace

void use_local_values() {
  meshes();
  layouts();
  plans();
  errors();
  numbers();
  arrays();
  indexing();
  paddle_on_arrays();
  paddle_placements();
}
