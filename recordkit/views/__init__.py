"""Numbered records behind one interface, whether they are stored that way or derived from another view.

`base` has the interface. `stored` and `selection` implement it, and `reading` makes batches from any view.
"""
