"""The rules that give values their types, so that every value is kept exactly.

A caller's record is copied into `plain` Python values, `inference` finds its type as a `tree`, and `from_python` builds
the columns, by way of `encoding`. Once there are batches, `growth` widens their common schema, `conform` brings each
batch into it, and `cast` converts a single field. `exact` decides for all of them which value fits which type.
"""
