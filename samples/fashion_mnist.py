"""What the two image samples share: their command line, and Fashion-MNIST as RecordIO."""

import argparse
from pathlib import Path

import recordkit as rk
from recordkit import ops


def command_line(description: str, epochs: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--data",
        type=Path,
        default="/usr/share/datasets/fashion-mnist",
        help="a folder with the four IDX files of Fashion-MNIST or MNIST (Debian: apt install dataset-fashion-mnist)",
    )
    parser.add_argument("--epochs", type=int, default=epochs)
    parser.add_argument("--seed", type=int, default=0)
    return parser


def converted(data: Path, part: str, folder: str) -> Path:
    """The part "train" or "t10k" as a file with the fields `image` and `label`."""
    inputs = []
    for field, name in {"image": f"{part}-images-idx3-ubyte", "label": f"{part}-labels-idx1-ubyte"}.items():
        inputs.append(f"{field}={data / name if (data / name).exists() else data / f'{name}.gz'}")
    path = Path(folder, f"{part}.rio")
    rk.convert(inputs, path)
    return path


def brightness(images):
    """Bytes as floats from 0 to 1."""
    return ops.scale(ops.cast(images, "float32"), 1 / 255)
