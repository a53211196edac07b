#include "check.h"

namespace {

namespace pd = sx::paddle;

// [[0, 1], [2, 3], [4, 5]], of whose rows rank 3 holds none.
sx::Tensor rows(const sx::World& world) {
  return sx::arange(world, sx::Layout(sx::parse_mesh("4"), {3, 2}, {sx::Shard(0)}),
                    sx::DType::int64);
}

void making(const sx::World& world) {
  const sx::Tensor x = rows(world);
  CHECK(x.world() == world && x.device() == world.device() && x.mesh() == x.layout().mesh());
  CHECK(x.shape() == sx::Shape{3, 2} && x.ndim() == 2 && x.size() == 6 && x.nbytes() == 48);
  CHECK(x.dtype() == sx::DType::int64 && printed(x) == sx::to_string(x.spec()));
  CHECK(x.box().value().shape == x.local().shape());
  const sx::Placements placements = x.layout().placements();
  CHECK(values(sx::distribute(world, sx::collect(x), x.mesh(), placements)) == values(x));
  CHECK(sx::from_local(world, x.local(), x.mesh(), placements).layout() == x.layout());
  CHECK(values(sx::zeros(world, x.layout(), sx::DType::int8)) == Numbers(6, 0));
  CHECK(values(sx::full(world, x.layout(), 2.0, sx::DType::bfloat16)) == Numbers(6, 2));
  const auto offsets = [](const sx::Array& piece, const sx::Box& box) {
    return sx::Array::full(piece.shape(), box.offset[0], sx::DType::int8);
  };
  CHECK(values(sx::local_map(x, offsets)) == Numbers{0, 0, 1, 1, 2, 2});
}

void reads_and_writes(const sx::World& world) {
  const sx::Tensor x = rows(world);
  const sx::BytesSent before = world.bytes_sent();
  const sx::Tensor view = x[sx::Slice{.step = -2}];
  CHECK(world.bytes_sent().data == before.data && world.bytes_sent().control == before.control);
  CHECK(values(view) == Numbers{4, 5, 0, 1} && x[{2, 1}].item() == sx::Scalar(5));
  CHECK(values(x.transpose({1, 0}).astype(sx::DType::float32)) == Numbers{0, 2, 4, 1, 3, 5});
  CHECK(values(view.reshard({sx::Shard(1)})) == values(view));
  CHECK(values(x.reshard(sx::parse_mesh("2@3,1"), {sx::Partial()})) == values(x));
  CHECK(values(x[(x > 1) & ~sx::isnan(x) & (x != 3)]) == Numbers{2, 4, 5});
  CHECK(values(sx::get(sx::Array::from(Numbers{9, 8, 7, 6, 5, 4}), x[1])) == Numbers{7, 6});
  CHECK(values(sx::nonzero(x > 2)[0]) == Numbers{1, 2, 2});
  CHECK(values(sx::masked_select(x, x[0] > 0)) == Numbers{1, 3, 5});
  CHECK(values(sx::gather_nd(x, x[0])) == Numbers{1});

  x.set(sx::Slice{.start = 1}, x[sx::Slice{.stop = -1}]);
  x.accumulate(std::vector{0, 0}, 5);
  CHECK(values(x) == Numbers{10, 11, 0, 1, 2, 3});
  CHECK(error_of([&] { x.set(std::vector{3}, 0); }).kind() == sx::ErrorKind::index);
}

void gradients(const sx::World& world) {
  const sx::Tensor x = rows(world);
  const sx::GradOptions exact{.allow_partial = false};
  const sx::Tensor two_rows = x[sx::Slice{.start = 1}];
  CHECK(values(sx::get_grad(x.spec(), std::vector{0, 0}, two_rows, exact)) ==
        Numbers{6, 8, 0, 0, 0, 0});
  const sx::WriteGrad<sx::Tensor> grad = sx::set_grad(x, 1, 9, x, exact);
  CHECK(values(grad.target) == Numbers{0, 1, 0, 0, 4, 5} && values(grad.value) == Numbers{5});
  CHECK(values(sx::accumulate_grad(x, 1, 9, x, exact).target) == values(x));
  CHECK(values(sx::masked_select_grad(x, x < 2, x[2], exact)) == Numbers{4, 5, 0, 0, 0, 0});
  CHECK(values(sx::gather_nd_grad(x, x[0], x[{2, 1}], exact)) == Numbers{0, 5, 0, 0, 0, 0});
  CHECK(sx::reshard_grad(x, x.reshard({sx::Replicate()}), exact).layout() == x.layout());
}

void paddle_on_tensors(const sx::World& world) {
  const sx::Tensor x = rows(world);
  const pd::SliceAttributes last{.axes = {0}, .starts = {x[{1, 0}]}, .ends = {3}};
  const pd::SliceAttributes even{.axes = {0}, .starts = {0}, .ends = {3}, .strides = {2}};
  const pd::SetValueAttributes first{.axes = {0}, .starts = {0}, .ends = {1}};
  const sx::Tensor y = pd::slice(x, last, pd::Policy::unshard);
  const sx::Tensor z = pd::strided_slice(x, even, pd::Policy::in_place);
  CHECK(values(y.local()) == Numbers{4, 5} && values(z) == Numbers{0, 1, 4, 5});
  CHECK(values(pd::slice_grad(x, last, y, pd::Policy::unshard)) == Numbers{0, 0, 0, 0, 4, 5});
  CHECK(values(pd::strided_slice_grad(x, even, z)) == Numbers{0, 1, 0, 0, 4, 5});
  CHECK(values(pd::set_value_grad(x, first, 7, x).value) == Numbers{1});
  CHECK(values(pd::set_value(x, first, 7)) == Numbers{7, 7, 2, 3, 4, 5});
  pd::set_value_in_place(x, first, y);
  CHECK(values(x) == Numbers{4, 5, 2, 3, 4, 5});
}

void transfers(const sx::World& world) {
  const sx::Tensor x = rows(world);
  const sx::Tensor y = sx::zeros(world, sx::Layout(sx::parse_mesh("2@2,3"), {3, 2}), x.dtype());
  sx::Transfer(x, y).run();
  const std::vector<sx::Transfer::Copy> copies{{.from = x[0], .to = y[2]}, {x[2], y[0]}};
  sx::Transfer(world, copies).run();
  CHECK(values(y) == Numbers{4, 5, 2, 3, 0, 1});

  const sx::Box box{{-1, 0}, {2, 1}};
  const sx::Edges periodic{sx::Periodic{}};
  CHECK(values(sx::read_box(x, box, periodic)) == Numbers{4, 0});
  const sx::Array to = sx::Array::empty(box.shape, x.dtype());
  sx::Transfer::box(x, box, to, {sx::Fixed{.value = 9}}).run();
  CHECK(values(to) == Numbers{9, 0});

  const sx::Tensor line = sx::arange(world, sx::Layout(x.mesh(), {4}, {sx::Shard(0)}));
  const sx::Array padded = sx::Array::empty({3}, line.dtype());
  sx::Transfer::halo(line, {1}, padded, periodic).run();
  const int rank = world.rank();
  CHECK(values(padded) == Numbers{(rank + 3) % 4, rank, (rank + 1) % 4});
}

}  // namespace

void use_tensors(const sx::World& world) {
  making(world);
  reads_and_writes(world);
  gradients(world);
  paddle_on_tensors(world);
  transfers(world);
}
