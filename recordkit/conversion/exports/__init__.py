"""Writers of other formats, one module each. `base.py` says what they have in common."""
