"""Train a 784-200-200-10 tanh network on Fashion-MNIST, with Adam on a tape."""

import contextlib
import tempfile
from pathlib import Path

import numpy as np
from fashion_mnist import brightness, command_line, converted

import recordkit as rk
from recordkit import layers, ops, optim
from recordkit import runtime as rt


def sorted_by_label(path: Path) -> Path:
    """The worst case for a shuffle by windows."""
    dataset = rk.open(path)
    labels = np.concatenate([batch["label"].data for batch in dataset.stream(batch_size=4096)])
    with rk.Writer(path.with_name("sorted.rio")) as writer:
        writer.write_batch(dataset.take(labels.argsort(kind="stable")))
    return path.with_name("sorted.rio")


def batches(reader: rt.Reader):
    with contextlib.suppress(rk.EndOfData):
        while True:
            yield ops.read(reader)


def main(folder: str) -> None:
    parser = command_line(__doc__, epochs=6)
    parser.add_argument("--sorted", action="store_true", help="store the training set sorted by label")
    parser.add_argument("--window", type=int, default=32, help="how many MiB are shuffled together")
    options = parser.parse_args()

    path = converted(options.data, "train", folder)
    train = ops.create_recordio_file_reader(sorted_by_label(path) if options.sorted else path)
    train = ops.batch(ops.shuffle(train, seed=options.seed, window=options.window << 20), 128)
    test = ops.batch(ops.create_recordio_file_reader(converted(options.data, "t10k", folder)), 1000)

    rt.seed(options.seed)
    network = [layers.Linear(784, 200, act="tanh"), layers.Linear(200, 200, act="tanh"), layers.Linear(200, 10)]
    adam = optim.Adam()

    def scores(images):
        x = brightness(images)
        for layer in network:
            x = layer(x)
        return x

    for epoch in range(options.epochs):
        adam.learning_rate = 0.001 * (1 - epoch / options.epochs)
        for batch in batches(train):
            with rt.Tape():
                adam.minimize(ops.mean(ops.softmax_with_cross_entropy(scores(batch["image"]), batch["label"])))
        right = [scores(batch["image"]).data.argmax(1) == batch["label"].data for batch in batches(test)]
        print(f"epoch {epoch + 1}: test accuracy {np.concatenate(right).mean():.4f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
