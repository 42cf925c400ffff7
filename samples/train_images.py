"""Train a small PyTorch classifier on JPEGs. Any two folders with a folder for each class will do.

python samples/make_examples.py shapes
recordkit convert shapes/train -o train.rio --resize 80
recordkit convert shapes/val -o val.rio --resize 80 --classes label=train.rio
python samples/train_images.py train.rio val.rio
"""

import argparse
import functools

import torch
from torch import nn

import recordkit as rk
from recordkit import media
from recordkit.torch import Loader


def decoded(batch: rk.Batch, size: int, is_training: bool) -> tuple[rk.Tensor, rk.LoDTensor]:
    crop = "random" if is_training else "center"
    return media.decode_images(batch["image"], size, crop, flip=is_training, seed=batch.seed), batch["label"]


def network(classes: int) -> nn.Module:
    blocks = [
        nn.Sequential(nn.Conv2d(channels, filters, 3, stride=2, padding=1), nn.BatchNorm2d(filters), nn.ReLU())
        for channels, filters in [(3, 16), (16, 32), (32, 64), (64, 64)]
    ]
    return nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, classes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("train")
    parser.add_argument("val")
    parser.add_argument("--size", type=int, default=48)
    parser.add_argument("--epochs", type=int, default=10)
    options = parser.parse_args()

    def loader(path: str, is_training: bool) -> Loader:
        stream = rk.open(path, columns=["image", "label"]).stream(batch_size=32, shuffle=is_training)
        return stream.map(functools.partial(decoded, size=options.size, is_training=is_training)).to_loader()

    train, val = loader(options.train, True), loader(options.val, False)
    torch.manual_seed(0)
    model = network(len(rk.open(options.train).metadata["class_names"]))
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=options.epochs * len(train))

    for epoch in range(options.epochs):
        model.train()
        for images, labels in train:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images / 255), labels).backward()
            optimizer.step()
            schedule.step()
        model.eval()
        with torch.no_grad():
            right = torch.cat([model(images / 255).argmax(1) == labels for images, labels in val])
        print(f"epoch {epoch + 1}: validation accuracy {right.float().mean():.4f}")


if __name__ == "__main__":
    main()
