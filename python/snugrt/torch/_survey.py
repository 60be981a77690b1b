"""Finds what a module's `forward` could read, other than its weights' values.

Every attribute of a layer counts. From there the search follows the names that the code it meets
mentions: into objects, classes, closures and globals.
"""

from __future__ import annotations

import collections
import dis
import functools
import math
import sys
import weakref
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

PLAIN = (bool, int, float, str, type(None), np.generic, torch.dtype, torch.device)
_FORWARD_TABLES = ("_modules", "_forward_hooks", "_forward_pre_hooks")
_BOOKKEEPING = frozenset(vars(torch.nn.Module())) - {"training"}
_IMPLICIT = ("forward", "__call__", "__getattr__", "__getattribute__", "__getitem__", "__wrapped__")
# With these, code reads attributes whose names it does not hold.
_REFLECTION = frozenset({"getattr", "attrgetter", "vars", "asdict", "__dict__"})
# Their functions and globals are taken not to change.
_LIBRARIES = sys.stdlib_module_names | {"numpy", "snugrt", "torch"}
_MOST_ENTRIES = 256  # Of a longer container that no code names, only the length counts.
_MOST_ARRAY_BYTES = 1 << 16


def _package_of(value: Any) -> str:
    name = value.__name__ if isinstance(value, ModuleType) else value.__module__
    return str(name).partition(".")[0]


@functools.lru_cache(4096)
def _mentions(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The names and strings in some code, and the globals that it loads."""
    names = {*code.co_names, *(constant for constant in code.co_consts if type(constant) is str)}
    loads = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            names, loads = names | _mentions(inner)[0], loads | _mentions(inner)[1]
    return frozenset(names), frozenset(loads)


def _fixed_parts(value: Any) -> tuple[Any, ...]:
    match value:
        case MethodType():
            return value.__func__, value.__self__
        case functools.partial():
            return value.func, value.args, value.keywords
        case staticmethod() | classmethod():
            return (value.__func__,)
        case property():
            return (value.fget,)
        case weakref.ref():
            return (value(),)
    return ()


class Survey:
    def __init__(self, module: torch.nn.Module) -> None:
        self.state: dict[tuple[int, str], Any] = {}
        """By owner and attribute, something that compares equal while the value means the same."""
        # While all these stay as they are, so does `state`.
        self.entries: list[tuple[Any, Any]] = []
        """As in `containers`, a class stands for its own attributes."""
        self.attributes: list[tuple[Any, str]] = []
        self.containers: list[Any] = []
        self.tensors: list[torch.Tensor] = []
        self.copied: list[Any] = []
        """Sets and arrays, which show a change only to a copy."""
        self.owned: list[dict[Any, Any] | list[Any]] = []
        """Those of `containers` that the module holds, and not a class or a function."""

        self._names, self._is_reflective = set(_IMPLICIT), False
        self._layers = {id(layer) for layer in module.modules()}
        self._described: dict[int, Any] = {}
        self._opened: dict[int, Any] = {}
        self._closed: collections.deque[tuple[Any, bool]] = collections.deque()
        self._unread: list[tuple[Any, Any, str, bool]] = []
        self._describe(module, is_owned=True)
        while self._closed:
            while self._closed:
                self._open(*self._closed.popleft())
            self._read_named()
        for owner, holder, key, is_owned in self._unread:
            is_instance = not isinstance(owner, type | ModuleType)
            if isinstance(owner, torch.nn.Module) or (is_instance and self._is_reflective):
                self._read(owner, holder, key, is_owned, is_named=False)

    def _read_named(self) -> None:
        unread, self._unread = self._unread, []
        for owner, holder, key, is_owned in unread:
            if key in self._names:
                self._read(owner, holder, key, is_owned)
            else:
                self._unread.append((owner, holder, key, is_owned))

    def _read(
        self, owner: Any, holder: Any, key: str, is_owned: bool, is_named: bool = True
    ) -> None:
        self.entries.append((holder, key))
        value = (vars(holder) if isinstance(holder, type) else holder)[key]
        # If the model uses such a tensor, it counts as a weight.
        is_weight = id(owner) in self._layers and isinstance(value, torch.Tensor)
        self.state[id(owner), key] = is_weight or self._describe(value, is_owned, is_named)

    def _describe(self, value: Any, is_owned: bool, is_named: bool = True) -> Any:
        if isinstance(value, PLAIN):
            return repr(value)
        if isinstance(value, torch.Tensor):
            self.tensors.append(value)
            return id(value), 0 if value.is_inference() else value._version
        most = math.inf if is_named else _MOST_ENTRIES
        if isinstance(value, set) and len(value) <= most:
            self.copied.append(value)
            return frozenset(value)
        if type(value) is np.ndarray and is_named and value.nbytes <= _MOST_ARRAY_BYTES:
            self.copied.append(value)
            return value.dtype, value.shape, value.tobytes()
        is_container = isinstance(value, dict | list | tuple | collections.deque)
        is_opaque = is_container and _package_of(type(value)) in _LIBRARIES
        if is_named and not is_opaque and id(value) not in self._opened:
            self._opened[id(value)] = value
            self._closed.append((value, is_owned))
        if not is_container:
            return id(value), None
        # An export puts copies of containers back, so they count by their contents.
        if id(value) not in self._described:
            self._described[id(value)] = len(value)
            self._hold(value, is_owned)
            if len(value) <= most:
                self._described[id(value)] = self._describe_entries(value, is_owned, is_named)
        return self._described[id(value)]

    def _describe_entries(self, container: Any, is_owned: bool, is_named: bool) -> list[Any]:
        items = [*(dict.items(container) if isinstance(container, dict) else enumerate(container))]
        if not isinstance(container, tuple):
            self.entries += [(container, key) for key, _ in items]
        return [(key, self._describe(value, is_owned, is_named)) for key, value in items]

    def _hold(self, container: Any, is_owned: bool) -> None:
        if not isinstance(container, tuple):
            self.containers.append(container)
        if is_owned and isinstance(container, dict | list):
            self.owned.append(container)

    def _open(self, value: Any, is_owned: bool) -> None:
        if isinstance(value, FunctionType):
            return self._open_function(value)
        if isinstance(value, type | ModuleType):
            return self._open_namespace(value)
        if _package_of(type(value)) == "snugrt":
            return None
        self._describe(type(value), is_owned=False)
        if parts := _fixed_parts(value):
            self.state[id(value), "(parts)"] = [self._describe(part, is_owned) for part in parts]
        for name in _fields(value):
            self.attributes.append((value, name))
            self.state[id(value), name] = self._describe(getattr(value, name), is_owned)
        attributes = getattr(value, "__dict__", None)
        if not isinstance(attributes, dict):
            return None
        self._hold(attributes, is_owned)
        is_layer = isinstance(value, torch.nn.Module)
        keys = attributes.keys() - _BOOKKEEPING if is_layer else attributes
        self._unread += [(value, attributes, key, is_owned) for key in keys]
        return self._open_tables(value, is_owned) if is_layer else None

    def _open_tables(self, layer: torch.nn.Module, is_owned: bool) -> None:
        for name in _FORWARD_TABLES:
            self.state[id(layer), name] = self._describe(vars(layer)[name], is_owned)
        for name in ("_parameters", "_buffers"):
            table = vars(layer)[name]
            if id(layer) in self._layers:
                self._hold(table, is_owned=False)
                self.entries += [(table, key) for key in table]
                self.state[id(layer), name] = [(key, t is None) for key, t in table.items()]
            else:  # An export takes these for constants.
                self.state[id(layer), name] = self._describe(table, is_owned=False)

    def _open_namespace(self, owner: type | ModuleType) -> None:
        if isinstance(owner, type):
            for base in owner.__bases__:
                self._describe(base, False)
        is_layer = isinstance(owner, type) and torch.nn.Module in owner.__mro__[1:]
        if is_layer or _package_of(owner) not in _LIBRARIES:
            holder = owner if isinstance(owner, type) else vars(owner)
            self._hold(holder, is_owned=False)
            self._unread += [(owner, holder, key, False) for key in vars(owner)]

    def _open_function(self, function: FunctionType) -> None:
        names, loads = _mentions(function.__code__)
        self._names |= names
        for part in function.__closure__ or ():
            self._describe(part, False)
        if str(function.__globals__.get("__name__")).partition(".")[0] in _LIBRARIES:
            return
        self._is_reflective |= not names.isdisjoint(_REFLECTION)
        defaults = function.__defaults__, function.__kwdefaults__
        self.state[id(function), "(defaults)"] = [self._describe(part, False) for part in defaults]
        scope = function.__globals__
        for name in loads & scope.keys():
            if (id(scope), name) not in self.state:
                self._read(scope, scope, name, is_owned=False)


def _fields(value: Any) -> Iterator[str]:
    """The attributes that an object has outside any `__dict__`."""
    if isinstance(value, CellType):
        names = ["cell_contents"]
    else:
        slotted = (vars(kind) for kind in type(value).__mro__ if "__slots__" in vars(kind))
        members = (item for attributes in slotted for item in attributes.items())
        names = [name for name, member in members if isinstance(member, MemberDescriptorType)]
    for name in names:
        try:
            getattr(value, name)
        except (AttributeError, ValueError):  # It is empty.
            continue
        yield name
