"""How numbers, truth values and lists are spelt in a cell. The patterns are for bytes, in Arrow or in `re`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit.conversion.sources.cells import Cells, cells_of, matching, parts_of, to_numpy
from recordkit.tensor.offsets import offsets_from_lengths

BOOL = "(?i:true|false)"
# With a leading zero or a plus sign it is rather a postcode or a telephone number.
WHOLE = "-?(?:0|[1-9][0-9]*)"
LIST = r"""\[[^"'\xff]*\]"""
QUOTED = (
    r'"(?:[^"\\\x00-\x1f\xff]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"'  # as JSON writes it
    r"|'(?:[^'\\\x00-\x1f\xff]|\\['\\nrt]|\\x[0-9a-f]{2}|\\u[0-9a-f]{4}|\\U000[0-9a-f]{5})*'"  # as Python does
)
LIST_OF_TEXTS = rf"\[\s*(?:(?:{QUOTED})(?:(?:\s*,\s*|\s+)(?:{QUOTED}))*\s*)?\]"
NULL_ITEMS = ("null", "None")


def number(decimal: str, *, grouped: bool = False, fraction: bool = True) -> str:
    """A number with this decimal mark. If `grouped`, the other mark, a space or an apostrophe may part its thousands.

    Grouped numbers have at most 15 digits before the mark, so that none is too large for a float64.
    """
    digits = "0|[1-9][0-9]*"
    if grouped:
        digits += f"|[1-9][0-9]{{0,2}}(?:{thousands(decimal)}[0-9]{{3}}){{1,4}}"
    if not fraction:
        return f"-?(?:{digits})"
    power = "[eE][+-]?[0-9]+"
    fractional = f"(?:(?:{digits})[{decimal}][0-9]*|[{decimal}][0-9]+)(?:{power})?"
    return f"-?(?:{digits})|[+-]?(?:{fractional}|(?:0|[1-9][0-9]*){power}|(?i:nan|inf|infinity))"


def thousands(decimal: str) -> str:
    # The patterns run on bytes, so these are the no-break spaces in UTF-8.
    return rf"(?:[{'.' if decimal == ',' else ','} ']|\xc2\xa0|\xe2\x80\xaf)"


def with_plain_numbers(cells: Cells, decimal: str) -> Cells:
    """Numbers with this decimal mark, respelt with a point and no groups. Other cells stay as they are.

    >>> with_plain_numbers(pa.array(["1.234,5", "1.2.3"]), ",").to_pylist()
    ['1234.5', '1.2.3']
    """
    blobs = cells.cast(pa.binary())
    plain = pc.replace_substring(pc.replace_substring_regex(blobs, thousands(decimal), ""), decimal, ".")
    return pc.if_else(matching(blobs, number(decimal, grouped=True)), plain, blobs).view(pa.string())


def list_items(lists: Cells) -> tuple[Cells, np.ndarray]:
    """The items of lists that hold no quotes, and their offsets. Brackets are optional, and so are commas, which
    NumPy does not print.

    >>> items, offsets = list_items(pa.array(["[1, [2, 3]]", "[]", "4  5"]))
    >>> items.to_pylist(), offsets.tolist()
    (['1', '[2, 3]', '4', '5'], [0, 2, 2, 4])
    """
    bracketed = pc.and_(pc.starts_with(lists, "["), pc.ends_with(lists, "]"))
    inner = pc.binary_slice(lists.cast(pa.binary()), 1, -1).view(pa.string())
    inner = pc.ascii_trim_whitespace(pc.if_else(bracketed, inner, lists))
    if (spaced := pc.invert(pc.match_substring(inner, ","))).true_count:
        with_commas = pc.replace_substring_regex(inner.filter(spaced), r"(\[)\s+|\s+(\])", r"\1\2")
        inner = pc.replace_with_mask(inner, spaced, pc.replace_substring_regex(with_commas, r"\s+", ","))

    data, bounds = parts_of(inner)
    commas, lengths = data == ord(","), np.diff(bounds)
    if (opens := data == ord("[")).any():
        depth = np.cumsum(opens.view(np.int8) - (data == ord("]")).view(np.int8), dtype=np.int32)
        commas &= depth == np.repeat(np.append(np.int32(0), depth)[bounds[:-1]], lengths)
    items = pc.split_pattern(cells_of(np.where(commas, 0xFF, data).astype(np.uint8), bounds).view(pa.binary()), b"\xff")
    counts = to_numpy(pc.list_value_length(items)) * (lengths > 0)
    flat = pc.filter(items, lengths > 0).flatten().view(pa.string())
    return pc.ascii_trim_whitespace(flat), offsets_from_lengths(counts)


def trimmed(cells: Cells) -> Cells:
    """Without the spaces that quotes have kept, which mean nothing around a number. Spaces alone remain text."""
    bare = pc.utf8_trim_whitespace(cells)
    return cells if bare.equals(cells) else pc.if_else(pc.equal(bare, ""), cells, bare)


def without(cells: Cells, nulls: Sequence[str]) -> tuple[Cells, np.ndarray]:
    """The cells that are neither null nor one of `nulls`, and their positions."""
    present = np.diff(parts_of(cells)[1]) > 0 if "" in nulls else to_numpy(cells.is_valid())
    if any(nulls):
        present &= ~to_numpy(pc.is_in(cells, pa.array(nulls)))
    return cells if present.all() else pc.filter(cells, present), np.flatnonzero(present)
