"""Saving and loading all that a scope needs to go on training.

The file is a row of Fluid tensors: the scope's, in the order of their names, as Fluid's `save_combine` writes them;
then an int8 tensor of JSON with the version, the names and the readers' states; then an int64 tensor of two numbers,
the offset of that JSON tensor and the CRC-32 of everything before this last one.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from recordkit.errors import CorruptionError, RecordKitError, UsageError
from recordkit.formats.fluid_tensors import parse_lod_tensor, parse_selected_rows, serialize
from recordkit.runtime.randomness import STATE
from recordkit.runtime.scope import Scope, global_scope, visible_variables
from recordkit.runtime.spec import spec_of
from recordkit.runtime.values import Value, as_value, checked_value
from recordkit.storage import Storage
from recordkit.storage.paths import AnyPath
from recordkit.tensor.dense import Tensor
from recordkit.tensor.lod import LoDTensor
from recordkit.tensor.selected_rows import SelectedRows

VERSION = 1
_TRAILER_BYTES = len(serialize(LoDTensor(np.zeros(2, np.int64))))
_REMEDY = "Load another copy. A single tensor from Fluid's save op is read by ops.load()."


def save(path: AnyPath, scope: Scope | None = None, *, storage_options: Mapping[str, Any] | None = None) -> None:
    """Write the parameters, the optimizers' state, the random state and the readers' positions of a scope.

    The file appears whole or not at all, and replaces any that has its name. `scope` is by default the global one.
    """
    scope = scope or global_scope()
    held = {name: variable._value for name, variable in sorted(visible_variables(scope).items())}
    values = {name: as_value(it) for name, it in held.items() if isinstance(it, Tensor | SelectedRows | np.ndarray)}
    write_variables(path, values, {"readers": scope._readers.states()}, storage_options)


def write_variables(
    path: AnyPath, values: Mapping[str, Value], more: Mapping[str, Any], storage_options: Mapping[str, Any] | None
) -> None:
    """Write the values, and an index that has `more` after their names."""
    variables = [
        {"name": name, "layout": spec_of(value).layout, "sparse": isinstance(value, SelectedRows)}
        for name, value in values.items()
    ]
    index = json.dumps({"version": VERSION, "variables": variables, **more})
    with Storage(storage_options).create(path, overwrite=True) as output:
        checksum = 0
        for value in [*map(checked_value, values.values(), values), LoDTensor(np.frombuffer(index.encode(), np.int8))]:
            offset, data = output.size, serialize(value)
            checksum = zlib.crc32(data, checksum)
            output.write(data)
        output.write(serialize(LoDTensor(np.array([offset, checksum], np.int64))))


def load(path: AnyPath, scope: Scope | None = None, *, storage_options: Mapping[str, Any] | None = None) -> None:
    """Put what `save` wrote into a scope, before or after the model is built. On any error the scope is unchanged."""
    scope = scope or global_scope()
    file_name, values, index = read_variables(path, storage_options)
    for name, value in values.items():
        variable = scope._find_stored(name)
        if variable and variable._owner and variable._value is not None:
            saved, held = spec_of(value), spec_of(as_value(variable._value))
            if (saved.shape, saved.dtype) != (held.shape, held.dtype):
                raise UsageError(
                    f"{file_name} has {name!r} as {saved}, but in the scope it is {held}. "
                    "Build the model as it was saved, or load into a new Scope."
                )
    for name, variable in visible_variables(scope).items():
        # State that began after the save, such as "w@moment1", must begin again. What the file has is set below.
        if name.rpartition("@")[0] in values or (name == STATE and name in scope.local_var_names()):
            variable._value = None
    for name, value in values.items():
        variable = scope._find_stored(name) or scope.var(name)
        variable._value, variable._owner = value, None
    scope._readers.load_states(file_name, index["readers"])


def read_variables(
    path: AnyPath, storage_options: Mapping[str, Any] | None
) -> tuple[str, dict[str, Value], dict[str, Any]]:
    """Return the file's name for messages, its values and its index."""
    file = Storage(storage_options).open(path)
    name, data = file.name, file.read_ranges([(0, file.size)])[0]
    end = offset = max(len(data) - _TRAILER_BYTES, 0)
    try:
        start, checksum = parse_lod_tensor(data, end)[0].data.tolist()
        if not 0 <= start < end or data[end:].tobytes() != serialize(LoDTensor(np.array([start, checksum], np.int64))):
            raise ValueError
    except (ValueError, TypeError):
        raise CorruptionError(
            name, end, "the file is cut off, or was not written by rt.save() or rt.save_model()", _REMEDY
        ) from None
    if zlib.crc32(data.data[:end]) != checksum:
        raise CorruptionError(name, 0, "the saved parameters fail their checksum", _REMEDY)
    try:
        index = json.loads(parse_lod_tensor(data, start)[0].data.tobytes())
        if index["version"] > VERSION:
            raise RecordKitError(
                f"{name} is of version {index['version']}, and this recordkit reads up to version {VERSION}. "
                "Upgrade recordkit."
            )
        values, offset = {}, 0
        for variable in index["variables"]:
            value, offset = (parse_selected_rows if variable["sparse"] else parse_lod_tensor)(data, offset)
            (value.value if isinstance(value, SelectedRows) else value).set_layout(variable["layout"])
            values[variable["name"]] = value
        return name, values, index | {"readers": [dict(state) for state in index["readers"]]}
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise CorruptionError(name, offset, f"the list of variables is not valid ({error})", _REMEDY) from None
