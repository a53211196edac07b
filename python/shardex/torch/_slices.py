"""A slice of a sharded axis is a copy. This keeps it equal to its source, as a view would be."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from shardex.torch import _private
from shardex.torch._indexing import check_in_place, read, reshaped, write
from shardex.torch._places import Place, place_of
from shardex.torch._private import is_alias, storage_of, untraced, version_of
from shardex.torch._steps import is_tracked
from shardex.torch._templates import Template, basic

_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
_WRITES = {f"__i{name}__" for name in (*_OPERATORS, "lshift", "rshift")} | {"__setitem__"}
_NO_WRITES = {"requires_grad_", "detach_", "share_memory_"}
_NEW_SHAPES = {"t_", "transpose_", "swapaxes_", "swapdims_", "squeeze_", "unsqueeze_", "set_"}
_NEW_SHAPES |= {"resize_", "resize_as_", "as_strided_"}
# One rank may call these alone, so they never read a slice again.
_DESCRIPTIONS = {"__get__", "__set__", "__len__", "__repr__", "__format__", "__hash__", "__dir__"}
_DESCRIPTIONS |= {"size", "stride", "dim", "ndimension", "numel", "nelement", "element_size"}
_DESCRIPTIONS |= {"is_contiguous", "is_floating_point", "is_complex", "is_inference", "data_ptr"}
# These give a view or a copy, going by the strides.
_VIEWS_OR_COPIES = {"contiguous", "flatten", "ravel", "reshape", "reshape_as"}


@dataclass(slots=True)
class _Link:
    """What a slice is of, and the versions at which the two last had the same values."""

    source: DTensor
    #: None for all of the source in another shape.
    template: Template | None
    #: Whether autograd was recording, and whether it was in a backward pass, when it was taken.
    is_recorded: bool
    is_of_backward: bool
    versions: tuple[int | None, ...] = ()
    #: Whether the last thing that happened to the slice was a write, which the source now has.
    is_passed_on: bool = False

    def current_versions(self) -> tuple[int | None, ...]:
        with _private.without_torch_function():
            source = self.source
            return _private.writes_to(source), version_of(source), version_of(storage_of(source))

    def is_stale(self) -> bool:
        """Whether the source has changed. Ranks may differ, since one alone can write its piece."""
        return None in self.versions or self.versions != self.current_versions()

    def read(self, shape: Sequence[int]) -> DTensor:
        source, place = self.source, place_of(self.source)
        if self.template is None:
            return reshaped(source, place, shape)
        return read(source, place, self.template)

    def write(self, x: DTensor) -> None:
        place = place_of(self.source)
        value = reshaped(x, place_of(x), place.shape) if self.template is None else x
        write(self.source, place, self.template or (), (), value, False)


def _without_watch(x: Any) -> Any:
    with _private.without_torch_function():
        return x.detach().requires_grad_(x.requires_grad)


def _deep_copy(x: Any, memo: Any) -> Any:
    return _without_watch(x).__deepcopy__(memo)


def _pickled(x: Any, protocol: Any) -> Any:
    return _without_watch(x).__reduce_ex__(protocol)


class Slice(DTensor):
    """A DTensor that stands for a view of another. During a call it has its plain class.

    Attributes:
        _link: That of the slice itself.
        _slice: For a view of a slice, that slice. With neither, a write has no way to the source.
        _shadow: For a view of a slice, a function that gives its `_shadow_of`.
    """

    __slots__ = ()
    _plain = DTensor
    __deepcopy__, __reduce_ex__ = _deep_copy, _pickled

    @classmethod
    @untraced
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return watch(func, args, kwargs or {})

    @untraced
    def __getitem__(self, index: Any) -> Any:
        return watch(DTensor.__getitem__, (self, index), {})

    @untraced
    def __setitem__(self, index: Any, value: Any) -> None:
        watch(DTensor.__setitem__, (self, index, value), {})

    @untraced
    def redistribute(self, *args: Any, **kwargs: Any) -> DTensor:
        refresh(self)
        with _private.without_torch_function():
            result = super().redistribute(*args, **kwargs)
            # With nothing to move, PyTorch gives the same memory, without the link.
            return result.clone() if is_alias(storage_of(result), storage_of(self)) else result

    @untraced
    def to_local(self, **options: Any) -> torch.Tensor:
        refresh(self)
        _touch(self)
        with _private.without_torch_function():
            piece = super().to_local(**options)
            if _private.has_no_data(piece):
                return piece
            piece = piece.view_as(piece) if piece is storage_of(self) else piece
        piece.__class__ = SlicePiece
        return piece

    # A slice that enters or leaves a compiled graph is rebuilt by this, without its link.
    @staticmethod
    def __tensor_unflatten__(*args: Any, **kwargs: Any) -> DTensor:
        return unlinked(DTensor.__tensor_unflatten__(*args, **kwargs))

    # A gradient is a plain DTensor to a graph, whichever class it or its tensor has.
    def __coerce_tangent_metadata__(self) -> DTensor:
        return _without_watch(self).__coerce_tangent_metadata__()

    def __coerce_same_metadata_as_tangent__(self, metadata: Any, expected_type: Any = None) -> Any:
        expected_type = None if expected_type is DTensor else expected_type
        return _without_watch(self).__coerce_same_metadata_as_tangent__(metadata, expected_type)


class SlicePiece(torch.Tensor):
    """A rank's piece of a slice. One rank alone cannot pass a write on."""

    __slots__ = ()
    _plain = torch.Tensor
    __deepcopy__, __reduce_ex__ = _deep_copy, _pickled

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not torch.compiler.is_dynamo_compiling():
            return watch(func, args, kwargs or {})
        if _is_write(func.__name__) and isinstance(args[0], SlicePiece):
            raise _lost()
        with _private.without_torch_function():
            return func(*args, **(kwargs or {}))


def _lost() -> RuntimeError:
    return RuntimeError(
        "[set] this write cannot reach the DTensor that was sliced. A slice of a sharded axis is "
        "a copy, and its writes are not passed on after to_local(), after a view that gathers, or "
        "into or out of a compiled function; expected x[index] = value, or a clone() to write to"
    )


def unlinked(x: DTensor) -> DTensor:
    """Makes every write to `x` raise."""
    x.__class__ = Slice
    return x


def sliced(x: DTensor, place: Place, template: Template) -> DTensor:
    """`x[index]` for a basic index. Collective."""
    return linked(read(x, place, template), x, template)


def linked(result: DTensor, source: DTensor, template: Template | None) -> DTensor:
    """Makes a copy of that part of `source`, or with None a reshaped copy, stand for a view."""
    in_backward = _private.autograd_node() is not None
    result._link = link = _Link(source, template, torch.is_grad_enabled(), in_backward)
    link.versions = link.current_versions()
    result.__class__ = Slice
    return result


def is_written_already(x: DTensor, template: Template, value: Any) -> bool:
    """Whether `value` is that slice of `x`, as at the end of `x[index] += 1`."""
    link = getattr(value, "_link", None)
    if not isinstance(link, _Link) or link.source is not x or link.template != template:
        return False
    with _private.without_torch_function():
        has_gradient = not is_tracked(x, value) or (x.requires_grad and not value.is_leaf)
    return link.is_passed_on and has_gradient and not link.is_stale()


def _touch(x: Any) -> None:
    """Notes that other code has had the slice's memory, and may have written to it."""
    own = vars(x)
    if link := own.get("_link") or getattr(own.get("_slice"), "_link", None):
        link.is_passed_on = False


def _tensors(values: Iterable[Any], kind: Any, found: list[Any]) -> list[Any]:
    for value in values:
        if isinstance(value, kind):
            found.append(value)
        elif isinstance(value, list | tuple):
            _tensors(value, kind, found)
        elif type(value) is slice:
            _tensors((value.start, value.stop, value.step), kind, found)
    return found


def _is_write(name: str) -> bool:
    name = name.partition(".")[0]
    return name in _WRITES or (name[-1:] == "_" and name[-2:] != "__" and name not in _NO_WRITES)


def _targets(name: str, args: Any, kwargs: Any) -> list[Any]:
    """What the conventions of PyTorch's names say that a call writes to."""
    targets = [kwargs.get("out")]
    if _is_write(name) or kwargs.get("inplace") is True:
        targets.append(args[0] if args else next(iter(kwargs.values())))
    return _tensors(targets, (Slice, SlicePiece), [])


@untraced
def watch(func: Any, args: Any, kwargs: Any) -> Any:
    """Calls `func`, passes on what it has written to slices, and watches the views it gives."""
    watched = {id(x): x for x in _tensors((*args, *kwargs.values()), (Slice, SlicePiece), [])}
    name = getattr(func, "__name__", "")
    if name in _NEW_SHAPES and args and isinstance(args[0], Slice):
        raise RuntimeError(
            f"[{name}] got a slice of a sharded axis, which cannot change its shape or its memory "
            "in place; expected a clone() of it, or the call that gives a new tensor"
        )
    targets = _targets(name, args, kwargs)
    if name not in _DESCRIPTIONS:
        refresh(*watched.values())
    with _private.without_torch_function():
        for x in targets:
            _prepare(_slice_of(x), is_tracked(x))
        before = [version_of(x) for x in watched.values()]
    classes = [type(x) for x in watched.values()]
    for x in watched.values():
        _touch(x)
        x.__class__ = x._plain
    try:
        result = func(*args, **kwargs)
        after = [version_of(x) for x in watched.values()]
    finally:
        for x, kind in zip(watched.values(), classes, strict=True):
            x.__class__ = kind
    with _private.without_torch_function():
        if not targets and before != after:
            changed = zip(watched.values(), before, after, strict=True)
            targets = [x for x, old, new in changed if old != new]
            if any(_slice_of(x)._link.is_stale() for x in targets):
                raise _lost()
        for x in targets:
            _write_back(_slice_of(x), is_tracked(x))
        for view in _tensors([result], torch.Tensor, []):
            for x in watched.values():
                if name in _VIEWS_OR_COPIES and _would_copy(view, x, func, args, kwargs):
                    return view.clone()
                _watch_view(view, x, functools.partial(_replayed, func, args, kwargs))
    return result


def _slice_of(x: Any) -> Any:
    own = vars(x)
    found = x if "_link" in own else own.get("_slice")
    if found is None:
        raise _lost()
    return found


def _prepare(x: Any, tracked: bool) -> None:
    """Before a write, a slice takes on what its source has been given since it was made."""
    link: _Link = x._link
    source = link.source
    if isinstance(source, Slice):
        _prepare(_slice_of(source), tracked)
    with torch.set_grad_enabled(tracked):
        check_in_place(source)
    is_stale = link.is_stale()
    if not _private.has_no_data(storage_of(x)):
        is_stale = any(place_of(x).grid.world._all_gather([int(is_stale)]))
    if is_stale or (torch.is_grad_enabled() and source.requires_grad > x.requires_grad):
        _read_again(x, torch.is_grad_enabled() or link.is_recorded)


def refresh(*values: Any) -> None:
    """Collective for those slices among the values whose sources have changed, and else local."""
    for value in _tensors(values, Slice, []):
        own = vars(value)
        x = value if "_link" in own else own.get("_slice")
        if x is None:
            continue
        link: _Link = x._link
        refresh(link.source)
        if link.versions[0] == link.current_versions()[0]:
            continue
        # A backward pass needs the values that the forward pass had.
        if link.is_of_backward or _private.autograd_node() is None:
            with _private.without_torch_function():
                _read_again(x, link.is_recorded)


def _read_again(x: Any, recorded: bool) -> None:
    """Refills a slice from its source. Its history in autograd starts anew, as a view's does."""
    link: _Link = x._link
    recorded = recorded and not x.is_inference() and not (x.requires_grad and x.is_leaf)
    with torch.inference_mode(x.is_inference()), torch.set_grad_enabled(recorded):
        values = link.read(x.shape)
        if recorded and not x.is_leaf and not _private.has_no_data(storage_of(x)):
            x.detach_()
        write(x, place_of(x), (), (), values, False)
    link.versions, link.is_passed_on = link.current_versions(), False


def _write_back(x: Any, tracked: bool) -> None:
    link: _Link = x._link
    source = link.source
    with torch.set_grad_enabled(tracked):
        link.write(x)
    link.versions, link.is_passed_on = link.current_versions(), True
    if isinstance(source, Slice):
        _write_back(_slice_of(source), tracked)


def _watch_view(view: Any, x: Any, shadow: Callable[[], torch.Tensor]) -> None:
    if type(view) is not x._plain:
        return
    if is_alias(storage_of(view), storage_of(x)):
        view._slice = x if "_link" in vars(x) else vars(x).get("_slice")
    elif not is_alias(view, x):
        return
    view._shadow = shadow
    view.__class__ = type(x)


def _shadow_of(x: Any) -> Any:
    """A meta tensor with the strides that `x` would have if slices were views."""
    if not isinstance(x, torch.Tensor):
        return x
    own = vars(x)
    if "_link" in own:
        source, template = _shadow_of(x._link.source), x._link.template
        return source.reshape(x.shape) if template is None else source[basic(template)]
    if "_shadow" in own:
        return x._shadow()
    return torch.empty_strided(list(map(int, x.shape)), list(map(int, x.stride())), device="meta")


def _replayed(func: Any, args: Any, kwargs: Any) -> Any:
    func = torch.Tensor.__getitem__ if func is DTensor.__getitem__ else func
    return func(*map(_shadow_of, args), **{key: _shadow_of(x) for key, x in kwargs.items()})


def _would_copy(view: Any, x: Any, func: Any, args: Any, kwargs: Any) -> bool:
    """Whether a result shares the memory of `x` only because a slice is contiguous here.

    Code relies on such copies: `x[:, 1:].contiguous()` may be written without changing `x`.
    """
    link = vars(view).get("_link")
    if not isinstance(x, Slice) or not (is_alias(view, x) or (link and link.source is x)):
        return False
    with _private.outside_tracing():
        try:
            shadow = _shadow_of(x)
            given = [shadow if arg is x else _shadow_of(arg) for arg in args]
            return not is_alias(func(*given, **kwargs), shadow)
        except (RuntimeError, TypeError, ValueError):  # PyTorch has no such view, as for x[::-1].
            return True
