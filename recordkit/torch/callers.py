"""Which library is using a dataset. None of them says so, and some would lose or repeat records without a word."""

from __future__ import annotations

import sys
import traceback
from typing import Any

LIGHTNING_TRAINING = "lightning.pytorch.loops.fit_loop", "pytorch_lightning.loops.fit_loop"


def is_called_from(*modules: str) -> bool:
    """Return whether any of the calls that led here was in one of those modules or packages."""
    prefixes = tuple(f"{module}." for module in modules)
    frames = traceback.walk_stack(sys._getframe(1))
    return any(f"{frame.f_globals.get('__name__')}.".startswith(prefixes) for frame, _ in frames)


def has_accelerator() -> bool:
    """Return whether this process has set up Accelerate, as `transformers.Trainer` does too."""
    state = sys.modules.get("accelerate.state")
    return bool(state and getattr(state.PartialState, "_shared_state", None))


def state_left_by_lightning(loader: Any) -> Any:
    """Return the state that the calling Lightning has for a loader, if it has not loaded it.

    It saves a loader's state in every checkpoint, but loads it only from those that were made within an epoch.
    """
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        fit = frame.f_locals.get("self") if frame.f_globals.get("__name__") in LIGHTNING_TRAINING else None
        if states := getattr(fit, "_combined_loader_states_to_load", None):
            loaders = getattr(getattr(fit, "_combined_loader", None), "flattened", ())
            stateful = (each for each in loaders if hasattr(each, "state_dict"))
            return next((state for each, state in zip(stateful, states, strict=False) if each is loader), None)
    return None
