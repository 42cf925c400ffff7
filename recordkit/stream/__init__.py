"""Chunks in, batches out.

`line` puts the records of an epoch in order, and `plan` cuts that line into each rank's batches. Both are
arithmetic, which is why `state` is a few numbers. `feed` reads along the line, and `stream` is what users hold.
"""
