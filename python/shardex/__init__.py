"""NumPy's indexing for tensors that are sharded over a process mesh.

    import shardex as sx

    x = sx.distribute(array, sx.Mesh("2x2"), "S0,S1")
    y = x[:, 1:].reshard("S0,S1")
    x[x < 0] = 0

Run it under torchrun or mpirun, or alone as one rank. Nothing starts before the first World.
"""

from shardex import _core
from shardex._arrays import Array
from shardex._checkpoints import (
    CheckpointInfo,
    TensorInfo,
    checkpoint_info,
    load_checkpoint,
    merge_checkpoint,
    save_checkpoint,
    split_checkpoint,
    verify_checkpoint,
)
from shardex._client import Client, RemoteTensor, connect
from shardex._errors import name_errors_of_methods as _name_errors_of_methods
from shardex._errors import names_errors as _names_errors
from shardex._exits import end_job_on_uncaught_exception as _end_job_on_uncaught_exception
from shardex._exits import spare_mpi_in_forked_children as _spare_mpi_in_forked_children
from shardex._explain import Amount, Explanation, explain
from shardex._files import load, save
from shardex._functions import (
    arange,
    collect,
    distribute,
    from_local,
    full,
    gather_nd,
    isnan,
    local_map,
    masked_select,
    nonzero,
    zeros,
)
from shardex._gradients import (
    accumulate_grad,
    add_grad,
    broadcast_to_grad,
    compress_grad,
    concatenate_grad,
    divide_grad,
    flip_grad,
    gather_nd_grad,
    get_grad,
    masked_select_grad,
    max_grad,
    mean_grad,
    min_grad,
    moveaxis_grad,
    multiply_grad,
    pad_grad,
    put_along_axis_grad,
    repeat_grad,
    reshape_grad,
    reshard_grad,
    roll_grad,
    set_grad,
    split_grad,
    stack_grad,
    subtract_grad,
    sum_grad,
    swapaxes_grad,
    take_along_axis_grad,
    take_grad,
    tile_grad,
    where_grad,
)
from shardex._layouts import Mesh, Only, Partial, Placement, Replicate, Shard
from shardex._link import Link
from shardex._operations import (
    all,
    any,
    broadcast_to,
    compress,
    concatenate,
    count_nonzero,
    expand_dims,
    flatten,
    flip,
    max,
    mean,
    min,
    moveaxis,
    pad,
    put_along_axis,
    ravel,
    repeat,
    reshape,
    roll,
    split,
    squeeze,
    stack,
    sum,
    swapaxes,
    take,
    take_along_axis,
    tile,
    where,
)
from shardex._plans import IndexPlan
from shardex._simulation import simulate
from shardex._streams import current_streams as _current_streams
from shardex._sync import Sync
from shardex._tensor import Tensor
from shardex._transfers import Transfer, read_box
from shardex._world import BytesSent, World, set_world, world

__version__ = _core.version
__all__ = [
    "Amount",
    "Array",
    "BytesSent",
    "CheckpointInfo",
    "Client",
    "Explanation",
    "IndexPlan",
    "Link",
    "Mesh",
    "Only",
    "Partial",
    "Placement",
    "RemoteTensor",
    "Replicate",
    "Shard",
    "Sync",
    "Tensor",
    "TensorInfo",
    "Transfer",
    "World",
    "accumulate_grad",
    "add_grad",
    "all",
    "any",
    "arange",
    "broadcast_to",
    "broadcast_to_grad",
    "checkpoint_info",
    "collect",
    "compress",
    "compress_grad",
    "concatenate",
    "concatenate_grad",
    "connect",
    "count_nonzero",
    "distribute",
    "divide_grad",
    "expand_dims",
    "explain",
    "flatten",
    "flip",
    "flip_grad",
    "from_local",
    "full",
    "gather_nd",
    "gather_nd_grad",
    "get_grad",
    "isnan",
    "load",
    "load_checkpoint",
    "local_map",
    "masked_select",
    "masked_select_grad",
    "max",
    "max_grad",
    "mean",
    "mean_grad",
    "merge_checkpoint",
    "min",
    "min_grad",
    "moveaxis",
    "moveaxis_grad",
    "multiply_grad",
    "nonzero",
    "pad",
    "pad_grad",
    "put_along_axis",
    "put_along_axis_grad",
    "ravel",
    "read_box",
    "repeat",
    "repeat_grad",
    "reshape",
    "reshape_grad",
    "reshard_grad",
    "roll",
    "roll_grad",
    "save",
    "save_checkpoint",
    "set_grad",
    "set_world",
    "simulate",
    "split",
    "split_checkpoint",
    "split_grad",
    "squeeze",
    "stack",
    "stack_grad",
    "subtract_grad",
    "sum",
    "sum_grad",
    "swapaxes",
    "swapaxes_grad",
    "take",
    "take_along_axis",
    "take_along_axis_grad",
    "take_grad",
    "tile",
    "tile_grad",
    "verify_checkpoint",
    "where",
    "where_grad",
    "world",
    "zeros",
]

# Errors of all other public calls are given the call's name below.
_KEEP_THEIR_ERRORS = {
    # These run what the user passes, whose errors have names of their own.
    *("simulate", "Client.run"),
    # These take microseconds, so they do without a wrapper. The library has the right name.
    *("Array.numpy", "IndexPlan.accumulate", "IndexPlan.get", "IndexPlan.set"),
    *("Tensor.accumulate", "Tensor.reshard", "Transfer.run"),
}

for _name in __all__:
    _value = globals()[_name]
    if _value is Placement:
        continue
    if isinstance(_value, type):
        _name_errors_of_methods(_value, _KEEP_THEIR_ERRORS)
    elif _name not in _KEEP_THEIR_ERRORS:
        _value = globals()[_name] = _names_errors(_name)(_value)
    _value.__module__ = __name__  # Where pickle looks for it.

_core.set_public_classes(Array, Mesh, Tensor, World)
_core.follow_streams(_current_streams)
_end_job_on_uncaught_exception()
_spare_mpi_in_forked_children()
