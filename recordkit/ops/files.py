"""One tensor to a file and back, in Fluid's format. `rt.save` and `rt.load` are for a whole scope."""

from __future__ import annotations

from recordkit.errors import CorruptionError
from recordkit.formats.fluid_tensors import parse_lod_tensor, parse_selected_rows, serialize
from recordkit.runtime import register_op
from recordkit.runtime.symbols import Operand, Result
from recordkit.runtime.values import Value, checked_value
from recordkit.storage import Storage
from recordkit.storage.paths import AnyPath, path_text


def save(x: Operand, file_path: AnyPath, overwrite: bool = True) -> None:
    """Write a LoDTensor or SelectedRows, whole or not at all. In a Program this happens on every run."""
    _save(x, file_path=path_text(file_path), overwrite=overwrite)


@register_op("save", outputs=[], sparse=["X"])
def _save(x: Value, *, file_path: AnyPath, overwrite: bool = True) -> None:
    with Storage().create(file_path, overwrite) as output:
        output.write(serialize(checked_value(x, "X")))


def load(file_path: AnyPath) -> Result:
    """The LoDTensor or SelectedRows that `save`, here or in Fluid, wrote. A Program reads it on every run."""
    return _load(file_path=path_text(file_path))


@register_op("load")
def _load(*, file_path: AnyPath) -> Value:
    file = Storage().open(file_path)
    data, causes = file.read_ranges([(0, file.size)])[0], []
    for parse in (parse_lod_tensor, parse_selected_rows):  # the bytes do not say which they are
        try:
            value, end = parse(data)
            if end == len(data):
                return value
            causes.append("more follows the first tensor")
        except ValueError as error:
            causes.append(str(error))
    raise CorruptionError(file.name, 0, causes[0], "Copy the file again or, if rt.save() wrote it, use rt.load().")
