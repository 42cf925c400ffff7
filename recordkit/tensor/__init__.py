"""Tensors, batches and schemas, and their conversion from and to Python values. Knows no files."""
