"""Train on several ranks, and carry on after a crash with any other number of them.

    torchrun --nproc-per-node 2 train_distributed.py run --crash-at 10
    torchrun --nproc-per-node 3 train_distributed.py run

The first command is killed in mid-epoch. The second finishes the epoch from the last checkpoint in the folder
`run`, and shows that the model has seen each record once.
"""

import argparse
import os
import signal
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

import recordkit as rk

RECORDS, VOCABULARY, CHECKPOINT_EVERY = 2000, 100, 4


def make_data(path: Path) -> None:
    """Sequences whose label says which half of the vocabulary they come from."""
    random = np.random.default_rng(0)
    with rk.Writer(path) as writer:
        for number in range(RECORDS):
            tokens = random.integers(0, VOCABULARY // 2, random.integers(1, 20)) + number % 2 * VOCABULARY // 2
            writer.write({"id": number, "tokens": tokens, "label": number % 2})


def train(folder: Path, crash_at: int | None) -> None:
    rank, world_size = dist.get_rank(), dist.get_world_size()
    if rank == 0 and not (folder / "train.rio").exists():
        make_data(folder / "train.rio")
    dist.barrier()

    batches = rk.open(folder / "train.rio").stream(batch_size=32, shuffle=True).to_loader()
    model = torch.nn.EmbeddingBag(VOCABULARY, 2, include_last_offset=True)
    times_seen = torch.zeros(RECORDS, dtype=torch.int64)
    if (folder / "checkpoint.pt").exists():
        checkpoint = torch.load(folder / "checkpoint.pt")
        model.load_state_dict(checkpoint["model"])
        batches.load_state_dict(checkpoint["stream"])
        times_seen = checkpoint["times_seen"]

    parallel = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=20.0)
    for step, batch in enumerate(batches, 1):
        loss = torch.nn.functional.cross_entropy(parallel(*batch["tokens"].embedding_bag_inputs()), batch["label"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

        seen_now = torch.bincount(batch["id"], minlength=RECORDS)
        dist.all_reduce(seen_now)
        times_seen += seen_now
        if rank == 0 and step % CHECKPOINT_EVERY == 0:  # one rank's state serves them all
            checkpoint = {"model": model.state_dict(), "stream": batches.state_dict(), "times_seen": times_seen}
            torch.save(checkpoint, folder / "checkpoint.tmp")
            (folder / "checkpoint.tmp").replace(folder / "checkpoint.pt")
        if step == crash_at:
            os.kill(os.getpid(), signal.SIGKILL)

    if rank == 0:
        once = int((times_seen == 1).sum())
        print(f"{step} steps on {world_size} ranks, loss {loss.item():.3f}. Seen once: {once} of {RECORDS} records.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="for the data and the checkpoint")
    parser.add_argument("--crash-at", type=int, metavar="STEP", help="kill every rank after this step")
    arguments = parser.parse_args()
    dist.init_process_group("gloo")
    train(arguments.folder, arguments.crash_at)
    dist.destroy_process_group()
