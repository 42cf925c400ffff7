"""The `recordkit` command: a thin layer over the package."""
