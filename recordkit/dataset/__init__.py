"""Datasets: opening, slicing, mixing, writing, verifying and describing them."""
