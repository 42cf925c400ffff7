"""The RecordIO dialects, each behind the chunk interface of `base`."""
