"""Runs ops: at once, on a Tape that can differentiate them, or as a Program. It knows ops only by name."""

from recordkit.runtime.building import append_backward, data, parameter
from recordkit.runtime.checkpoint import load, save
from recordkit.runtime.executor import Executor
from recordkit.runtime.model import Model, load_model, save_model
from recordkit.runtime.program import Program
from recordkit.runtime.randomness import generator, seed
from recordkit.runtime.reader import Reader
from recordkit.runtime.registry import register_op
from recordkit.runtime.scope import Scope, Variable, get_fetch_variable, global_scope, scope_guard, set_feed_variable
from recordkit.runtime.spec import Spec
from recordkit.runtime.symbols import Parameter, Symbol
from recordkit.runtime.tape import Tape

__all__ = [
    "Executor",
    "Model",
    "Parameter",
    "Program",
    "Reader",
    "Scope",
    "Spec",
    "Symbol",
    "Tape",
    "Variable",
    "append_backward",
    "data",
    "generator",
    "get_fetch_variable",
    "global_scope",
    "load",
    "load_model",
    "parameter",
    "register_op",
    "save",
    "save_model",
    "scope_guard",
    "seed",
    "set_feed_variable",
]
