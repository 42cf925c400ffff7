"""The comparisons are fair and still run. Nothing here is timed."""

import subprocess
import sys

import numpy as np
import pytest

import recordkit as rk
from benchmarks.harness import Row, Settings, installed
from benchmarks.peers import PEERS
from benchmarks.workloads import workload
from tests.isolated import ROOT


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return Settings(0.005, 1, tmp_path_factory.mktemp("benchmarks"))


@pytest.mark.parametrize("name", [name for name, peer in PEERS.items() if installed(peer.module)])
def test_a_peer_delivers_every_record_once_in_another_order(settings, name):
    work, records = workload("clicks", settings), []
    for batch in PEERS[name].epoch(work):
        fields = {field: batch[field] for field in work.batch}
        ragged = {field: rk.LoDTensor(value[0], [value[1]]) for field, value in fields.items() if type(value) is tuple}
        records += rk.Batch(fields | ragged).tolist()
    stored = work.batch.tolist()
    assert records != stored and sorted(map(repr, records)) == sorted(map(repr, stored))


def test_a_row_knows_when_its_target_is_missed():
    at_least = [Row("", "", ours, 2, target=3).is_missed for ours in (5.9, 6)]
    at_most = [Row("", "", ours, 2, at_most=1.5).is_missed for ours in (3.1, 3)]
    assert at_least == at_most == [True, False] and not Row("", "", np.inf, None, at_most=1).is_missed


def test_the_command_prints_a_table(settings):
    command = [sys.executable, "-m", "benchmarks", "large", "planning", "--scale=0.005", "--rounds=1"]
    table = subprocess.run([*command, "--data", settings.folder], cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    assert b"| Records of 100 KB | memmap + NumPy |" in table and b"5,000,000 records in 50 shards, memory" in table
