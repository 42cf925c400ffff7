"""The entry point: it finds the command, and turns every way of ending into a message and an exit code."""

from __future__ import annotations

import contextlib
import difflib
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

COMMANDS = ("convert", "info", "cat", "verify", "repair", "bench")
BAD_DATA, MISUSE = 1, 2


class _Stopped(KeyboardInterrupt):
    """SIGTERM and SIGHUP unwind as Ctrl-C does, so that no half-written file is left."""


class _LazyGroup(click.Group):
    """Each command is the function of that name in the module of that name, which loads only when it is called."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in COMMANDS:
            nearest = " or ".join(difflib.get_close_matches(cmd_name, COMMANDS, n=1) or COMMANDS)
            ctx.fail(f"There is no command {cmd_name!r}. Did you mean {nearest}?")
        return getattr(importlib.import_module(f"{__package__}.{cmd_name}"), cmd_name)


def _show_version(ctx: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked:
        from recordkit import __version__, kernels

        click.echo(f"recordkit {__version__} ({'compiled' if kernels.are_compiled() else 'Python'} kernels)")
        ctx.exit()


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_version,
    help="Show the version, and which kernels are in use.",
)
def recordkit() -> None:
    """Convert, inspect and check datasets in checksummed, compressed, indexed RecordIO.

    \b
      recordkit convert reviews.jsonl -o train.rio --type 'tokens:int32[*]'
      recordkit info train.rio --stats
      recordkit cat train.rio --head 3

    Results go to standard output, and messages to standard error. Exit code 1 is bad data, and 2 is misuse.
    """


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    # No command multiplies matrices, and starting a BLAS thread for every core takes longer than `info` does.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # nohup has said to ignore SIGHUP
            signal.signal(number, _stop)
    try:
        sys.exit(run(sys.argv[1:] if arguments is None else arguments))
    except KeyboardInterrupt as stop:
        with contextlib.suppress(OSError):
            print("Stopped.", file=sys.stderr)
        sys.exit(128 + (stop.args[0] if isinstance(stop, _Stopped) else signal.SIGINT))


def run(arguments: Sequence[str]) -> int:
    """Run a command, and give its exit code."""
    from recordkit.errors import RecordKitError, UsageError  # here, so that Ctrl-C is handled while NumPy loads

    from .terminal import drop_output, tell, warnings_as_lines

    try:
        with warnings_as_lines(), recordkit.make_context("recordkit", list(arguments) or ["--help"]) as context:
            recordkit.invoke(context)
        sys.stdout.flush()
        return 0
    except click.exceptions.Exit as stop:
        return stop.exit_code
    except click.UsageError as error:
        tell(f"Error: {error.format_message()}")
        tell(f"See '{error.ctx.command_path if error.ctx else 'recordkit'} --help'.")
        return MISUSE
    except RecordKitError as error:
        tell(f"Error: {error}")
        return MISUSE if isinstance(error, UsageError) else BAD_DATA
    except BrokenPipeError:
        drop_output()
        return 128 + signal.SIGPIPE
    except OSError as error:  # The package explains its own files, so this is mostly a full disk behind `>`.
        drop_output()
        tell(f"Error: {error.filename or 'input or output failed'}: {error.strerror or error}.")
        return BAD_DATA
    except MemoryError:
        tell("Error: there is not enough memory. Free some, select fewer --columns, or split the largest records.")
        return BAD_DATA
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        tell(
            f"Error: recordkit failed unexpectedly, with {type(error).__name__}: {error!s:.500}. "
            "This is a bug. Please report it, with the traceback that PYTHONDEVMODE=1 shows."
        )
        return BAD_DATA


def _stop(number: int, _: object) -> NoReturn:
    raise _Stopped(number)
