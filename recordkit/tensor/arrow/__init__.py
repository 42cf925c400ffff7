"""Arrow tables as Batches and back, with no loop over records.

Some Arrow types have no counterpart, and are kept in one that holds every value: a decimal as text, a time of day
as a duration, a time in a zone as UTC, a map as a list of keys and values. `arrow_notes` says what they were.
"""

from recordkit.tensor.arrow.from_batch import arrow_from_batch
from recordkit.tensor.arrow.to_batch import arrow_notes, batch_from_arrow

__all__ = ["arrow_from_batch", "arrow_notes", "batch_from_arrow"]
