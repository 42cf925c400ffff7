"""The `recordkit` command: a thin layer over the package.

This folder is installed as `recordkit_cli`, so its modules import one another relatively, which works under both names.
"""
