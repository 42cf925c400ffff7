"""Conversions that are killed at a chosen step."""

import itertools
import multiprocessing
import os
import signal
from unittest import mock

import recordkit as rk
from recordkit.conversion import ownership
from recordkit.storage.atomic import AtomicOutput
from recordkit.storage.local import LocalStore


def quick_processes():
    """Forked from a server that has done the imports, and not from the tests' process, which has threads."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pytest", "recordkit.conversion.convert", "recordkit.conversion.sources.json"])
    return context


def convert_until(last_step, inputs, output, options):
    """Dies by SIGKILL before that write, commit or removal. Returns how many there were, if it lives."""
    steps = itertools.count()

    def counted(method):
        def step(*arguments):
            if next(steps) == last_step:
                os.kill(os.getpid(), signal.SIGKILL)
            return method(*arguments)

        return step

    with (
        mock.patch.object(ownership, "RENEWAL_SECONDS", 3600),  # A renewal would be one more step.
        mock.patch.object(AtomicOutput, "write", counted(AtomicOutput.write)),
        mock.patch.object(AtomicOutput, "commit", counted(AtomicOutput.commit)),
        mock.patch.object(LocalStore, "remove", counted(LocalStore.remove)),
    ):
        rk.convert(inputs, output, **options)
    return next(steps)


def convert_and_kill(last_step, inputs, output, options):
    """Runs `convert_until` in a process of its own, which must not outlive that step."""
    process = quick_processes().Process(target=convert_until, args=(last_step, inputs, output, options))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL, f"The conversion ended with {process.exitcode}."
