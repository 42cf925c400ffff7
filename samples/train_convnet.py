"""Train a small network with convolution, batch norm, pooling and dropout on Fashion-MNIST, as a Program."""

import contextlib
import tempfile

import numpy as np
from fashion_mnist import brightness, command_line, converted

import recordkit as rk
from recordkit import layers, ops, optim
from recordkit import runtime as rt


def network(images):
    x = ops.reshape(brightness(images), [0, 28, 28, 1])
    for channels, filters in [(1, 16), (16, 32)]:
        # The layout is stated once, and then travels with the tensor.
        x = layers.Conv2D(channels, filters, 3, padding=1, bias=False, data_format="NHWC")(x)
        x = layers.BatchNorm(filters, act="relu")(ops.pool2d(x, 2, "max", pool_stride=2))
    x = ops.dropout(x, 0.25, dropout_implementation="upscale_in_train")
    return layers.Linear(128, 10)(layers.Linear(7 * 7 * 32, 128, act="relu")(x))


def main(folder: str) -> None:
    options = command_line(__doc__, epochs=2).parse_args()
    test = rk.open(converted(options.data, "t10k", folder))
    rt.seed(options.seed)
    adam = optim.Adam()

    with rt.Program() as program:
        reader = ops.create_recordio_file_reader(converted(options.data, "train", folder))
        fields = ops.read(ops.batch(ops.shuffle(reader, seed=options.seed), 64))
        scores = network(fields["image"])
        adam.minimize(ops.mean(ops.softmax_with_cross_entropy(scores, fields["label"])))
    testing, executor = program.clone(for_test=True), rt.Executor()

    for epoch in range(options.epochs):
        adam.learning_rate = 0.002 * 0.25**epoch
        with contextlib.suppress(rk.EndOfData):
            while True:
                executor.run(program)
        # A batch that is fed stands in for the reader's.
        right = [
            executor.run(testing, feed=batch, fetch=[scores])[0].data.argmax(1) == batch["label"].data
            for batch in test.stream(batch_size=100)
        ]
        print(f"epoch {epoch + 1}: test accuracy {np.concatenate(right).mean():.4f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
