"""How inputs are to be read: the options of `convert` that reach the sources."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace

from recordkit.tensor.types import FieldType
from recordkit.tensor.wildcards import expanded, expanded_keys, may_match_within


@dataclass(frozen=True)
class Options:
    """Unfinished conversions store a digest of `description`. Any change to that keeps them from resuming."""

    types: Mapping[str, FieldType] = field(default_factory=dict)
    """A source may parse straight into these. The pipeline casts whatever comes in another type."""
    columns: tuple[str, ...] | None = None
    """A source may leave out what is not named. The pipeline drops whatever else comes."""
    jobs: int = 1
    """A source may keep this many threads busy. Its batches must be the same for any number."""
    payload: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: int | None = None
    """This line names the columns. It is 0 if none does."""
    null: tuple[str, ...] = ()
    """These cells, such as NA, mean null."""
    quotes: bool = True
    records: str | None = field(default=None, repr=False)
    """The records of a JSON document lie under this dotted key."""
    orient: str | None = field(default=None, repr=False)
    """A JSON document is a table in this layout of pandas."""
    names: tuple[str, ...] | None = field(default=None, repr=False)
    """These are the names of a CSV file's columns."""
    verbatim: bool = field(default=False, repr=False)
    """A CSV file's spaces are kept, and so are empty rows and lines."""
    escape: str | None = field(default=None, repr=False)
    """Within a CSV file's quotes, this character takes the meaning from a quote, or from itself."""
    end_token: int | str | None = field(default=None, repr=False)
    """A flat file of tokens is cut into records after each of these."""
    root: str | None = field(default=None, repr=False)
    """The files that a table names lie under this folder."""

    def description(self) -> list[object]:
        """Return all that decides the records. Options outside the `repr` count only where they are given."""
        fixed = replace(self, jobs=1, types=dict(sorted(self.types.items())))
        others = [(each.name, getattr(self, each.name), each.default) for each in fields(self) if not each.repr]
        return [fixed, *((name, value) for name, value, default in others if value != default)]

    def among(self, names: Collection[str]) -> Options:
        """Return these options for an input that has those fields, with the patterns in `types` spelt out."""
        return replace(self, types=expanded_keys(self.types, names))

    def wants(self, name: str) -> bool:
        """Tell whether the key with this dotted name is selected, holds a selected field, or lies in a selected object.

        >>> [Options(columns=("meta.id",)).wants(name) for name in ("meta", "meta.id", "meta.url")]
        [True, True, False]
        """
        return self.columns is None or any(
            f"{column}.".startswith(f"{name}.") or name.startswith(f"{column}.") or may_match_within(column, name)
            for column in self.columns
        )

    def finds_columns(self, names: Iterable[str]) -> bool:
        """Tell whether all the selected columns are among these keys. If not, a source should leave no key out,
        so that the nearest name can be suggested."""
        dotted = [f"{name}." for name in names]
        columns = [f"{column}." for column in expanded(self.columns or (), [name[:-1] for name in dotted])]
        return all(any(name.startswith(column) or column.startswith(name) for name in dotted) for column in columns)
