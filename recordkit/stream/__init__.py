"""Views in, batches out.

A loop is a chain of stages: `order`, then `batching`, then `gathering`, then the user's `map`. The first two are
arithmetic and read no record, which is why a position is a few numbers. The `cursor` owns that position, and tells the
stages which steps of which epochs to make. Start reading at `Stream._stages`, in `stream`.
"""
