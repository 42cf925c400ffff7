"""Which library is using a dataset. None of them says so, and some would lose or repeat records without a word."""

from __future__ import annotations

import sys
import traceback


def is_called_from(*modules: str) -> bool:
    """Return whether any of the calls that led here was in one of those modules or packages."""
    prefixes = tuple(f"{module}." for module in modules)
    frames = traceback.walk_stack(sys._getframe(1))
    return any(f"{frame.f_globals.get('__name__')}.".startswith(prefixes) for frame, _ in frames)


def has_accelerator() -> bool:
    """Return whether this process has set up Accelerate, as `transformers.Trainer` does too."""
    state = sys.modules.get("accelerate.state")
    return bool(state and getattr(state.PartialState, "_shared_state", None))
