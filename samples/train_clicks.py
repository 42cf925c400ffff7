"""Predict clicks from a log in Criteo's form: hashed ids in one sparse embedding, beside the counts, on a Tape.

python samples/make_examples.py clicks
recordkit convert clicks.tsv -o clicks.rio --names={label,I{1..13},C{1..26}} --type 'C*:string'
python samples/train_clicks.py clicks.rio
"""

import argparse

import numpy as np

import recordkit as rk
from recordkit import layers, ops, optim
from recordkit import runtime as rt

COUNTS, IDS = [f"I{n}" for n in range(1, 14)], [f"C{n}" for n in range(1, 27)]
BUCKETS, WIDTH = 1 << 14, 4  # Each column has that many rows of the embedding.


def features(batch: rk.Batch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    counts = np.stack([batch[name].fill_null(0).data for name in COUNTS], axis=1, dtype=np.float32)
    ids = np.stack([batch[name].hashed(BUCKETS).data for name in IDS], axis=1) + BUCKETS * np.arange(len(IDS))
    return np.log1p(counts.clip(0)), ids, batch["label"].data[:, None].astype(np.float32)


def area_under_curve(scores: np.ndarray, labels: np.ndarray) -> float:
    """Return how often a click has a higher score than a row without one."""
    clicks, others = scores[labels == 1], np.sort(scores[labels == 0])
    return others.searchsorted(clicks).mean() / len(others)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", help="the converted log")
    parser.add_argument("--epochs", type=int, default=1)
    options = parser.parse_args()

    log = rk.open(options.path)
    train = log[: len(log) * 9 // 10].stream(batch_size=256, shuffle=True).map(features)
    later = log[len(log) * 9 // 10 :].stream(batch_size=4096).map(features)  # A model is judged on what comes after.

    rt.seed(0)
    embedding = layers.Embedding(BUCKETS * len(IDS), WIDTH, is_sparse=True)
    hidden, head = layers.Linear(len(COUNTS) + len(IDS) * WIDTH, 64, act="relu"), layers.Linear(64, 1)
    adam = optim.Adam(0.005, lazy_mode=True)

    def logits(counts: np.ndarray, ids: np.ndarray) -> rk.LoDTensor:
        embedded = ops.reshape(embedding(ids.reshape(-1)), [len(ids), -1])
        return head(hidden(ops.concat([counts, embedded], axis=1)))

    for epoch in range(options.epochs):
        for counts, ids, labels in train:
            with rt.Tape():
                adam.minimize(ops.mean(ops.sigmoid_cross_entropy_with_logits(logits(counts, ids), labels)))
        pairs = np.vstack([np.hstack([logits(counts, ids).data, labels]) for counts, ids, labels in later])
        print(f"epoch {epoch + 1}: test AUC {area_under_curve(*pairs.T):.4f}")


if __name__ == "__main__":
    main()
