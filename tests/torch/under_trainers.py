"""Run by test_trainers.py, alone or under torchrun: trains with each trainer, and writes down what every rank saw.

python -m tests.torch.under_trainers FOLDER [WORLD_SIZE_TO_RESUME_FROM]
"""

import json
import os
import sys
import warnings
from pathlib import Path

import accelerate
import lightning
import torch
import transformers
from torchdata.stateful_dataloader import StatefulDataLoader

import recordkit as rk
from recordkit.torch import CausalLM

RANK, WORLD = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
FOLDER = Path(sys.argv[1])
LOOPS = 3
DATASET = rk.open(FOLDER / "a.rio")
STREAMS = {
    "count": lambda **ranks: DATASET.stream(batch_size=4, shuffle=True, **ranks),
    "budget": lambda **ranks: DATASET.stream(max_tokens=21, shuffle=True, **ranks),
    "packed": lambda **ranks: DATASET.pack(12).stream(batch_size=2, shuffle=True, **ranks),
    "mix": lambda **ranks: rk.mix([DATASET[:41], DATASET[41:]]).stream(batch_size=4, shuffle=True, **ranks),
}


def ids_of(batch):
    return (batch["id"] if isinstance(batch["id"], torch.Tensor) else batch["id"].values).tolist()


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

    def forward(self, **batch):
        self.seen.append(ids_of(batch))
        return {"loss": self.weight * sum(part.sum() for part in batch["tokens"].to_padded())}

    def training_step(self, batch):
        return self(**batch)["loss"]

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0)


def arguments(folder, **options):
    quiet = {"report_to": "none", "disable_tqdm": True, "logging_strategy": "no"}
    return transformers.TrainingArguments(folder, use_cpu=True, **quiet, **options)


def lightning_trainer(**options):
    quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary"], False)
    options = {"enable_checkpointing": "callbacks" in options, **options}
    return lightning.Trainer(
        accelerator="cpu", devices=WORLD, strategy="ddp" if WORLD > 1 else "auto", **quiet, **options
    )


# Each of these trains to the end, and returns the batches. It saves after step `at` or, without that, resumes.


def under_lightning(stream, folder, at):
    model = Model()
    saving = lightning.pytorch.callbacks.ModelCheckpoint(folder, "{step}", every_n_train_steps=at, save_top_k=-1)
    trainer = lightning_trainer(max_epochs=LOOPS, **{"callbacks": [saving]} if at else {})
    first = None if at else min(folder.glob("*.ckpt"), key=lambda path: int(path.stem.partition("=")[2]))
    trainer.fit(model, stream().to_loader(), ckpt_path=first)
    return model.seen


def under_accelerate(stream, folder, at):
    accelerator, model = accelerate.Accelerator(cpu=True), Model()
    loader = stream().to_loader(accelerator.device)
    wrapped, optimizer, loader = accelerator.prepare(model, model.configure_optimizers(), loader)
    accelerator.register_for_checkpointing(loader)
    if not at:
        accelerator.load_state(folder)
    for epoch in range(loader.epoch, LOOPS):
        loader.set_epoch(epoch)
        for batch in loader:
            accelerator.backward(wrapped(**batch)["loss"])
            optimizer.step()
            if len(model.seen) == at:
                accelerator.save_state(folder)
    accelerator.wait_for_everyone()
    return model.seen


def under_trainer(stream, folder, at):
    """This is the recipe of docs/language-models.md, with two batches to a step."""
    model, steps = Model(), 20
    saving = {"save_steps": at // 2} if at else {"save_strategy": "no"}
    args = arguments(folder, max_steps=steps, gradient_accumulation_steps=2, ignore_data_skip=True, **saving)
    loader = stream().to_loader(steps=args.max_steps * args.gradient_accumulation_steps)

    class KeepPosition(transformers.TrainerCallback):
        def on_save(self, args, state, control, **_):
            if args.should_save:
                torch.save(loader.state_dict(), f"{args.output_dir}/checkpoint-{state.global_step}/loader.pt")

        def on_train_begin(self, args, state, control, **_):
            if state.global_step:
                loader.load_state_dict(torch.load(f"{args.output_dir}/checkpoint-{state.global_step}/loader.pt"))

    trainer = transformers.Trainer(model, args, callbacks=[KeepPosition()])
    trainer.get_train_dataloader = lambda: loader
    checkpoint = None if at else min(folder.glob("checkpoint-*"), key=lambda path: int(path.name.partition("-")[2]))
    trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
    trainer.accelerator.wait_for_everyone()
    return model.seen


def under_torchdata(stream, folder, at):
    batches, seen = stream(rank=RANK, world_size=WORLD).to_torch(), []
    loader, path = StatefulDataLoader(batches, batch_size=None, num_workers=2 * RANK), folder / f"{RANK}.pt"
    folder.mkdir(parents=True, exist_ok=True)
    if not at:
        loader.load_state_dict(torch.load(path))
    for epoch in range(LOOPS):
        batches.set_epoch(epoch)
        for batch in loader:
            seen.append(ids_of(batch))
            if len(seen) == at:
                torch.save(loader.state_dict(), path)
    return seen


def from_lightnings_default_checkpoint(folder, first, then, steps=None):
    """Return the batches of a run, if there is one, and of a longer one that resumes from its last checkpoint."""
    model = Model()
    if first:
        saving = lightning.pytorch.callbacks.ModelCheckpoint(folder, save_last=True)
        lightning_trainer(callbacks=[saving], **first).fit(model, STREAMS["budget"]().to_loader(steps=steps))
    lightning_trainer(**then).fit(model, STREAMS["budget"]().to_loader(steps=steps), ckpt_path=folder / "last.ckpt")
    return model.seen


def with_a_new_loader_each_epoch():
    model = Model()
    model.train_dataloader = lambda: STREAMS["budget"]().to_loader()
    lightning_trainer(max_epochs=3, reload_dataloaders_every_n_epochs=1).fit(model)
    return model.seen


def by_trainers_own_sampler(checkpoint=None, **options):
    """Return the rows' ids in each step of a real model, given a packed Dataset."""
    collate, seen = CausalLM("tokens"), []
    config = transformers.GPT2Config(vocab_size=50_000, n_embd=4, n_layer=1, n_head=1, n_positions=10)
    options = {"remove_unused_columns": False, "per_device_train_batch_size": 2, "save_steps": 11, **options}
    trainer = transformers.Trainer(
        transformers.GPT2LMHeadModel(config),
        arguments(FOLDER / f"{WORLD}-sampler", num_train_epochs=2, **options),
        train_dataset=DATASET.pack(12),
        data_collator=lambda batch: (collate(batch), seen.append(batch["id"].data.tolist()))[0],
    )
    trainer.train(resume_from_checkpoint=checkpoint)
    trainer.accelerator.wait_for_everyone()
    return seen


def complaint(train):
    """Return what recordkit warns of or raises."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            train()
        except rk.RecordKitError as error:
            return str(error)
    return " ".join(str(each.message) for each in caught if each.category is rk.RecordKitWarning)


def complaints_about_to_torch():
    def wrapped(stream):
        return torch.utils.data.DataLoader(stream.to_torch(), batch_size=None)

    def fit(data, **options):
        return complaint(lambda: lightning_trainer(max_epochs=2, **options).fit(Model(), data))

    def prepared(make):
        return complaint(lambda: list(accelerate.Accelerator(cpu=True).prepare(wrapped(make()))))

    ranks = {"rank": RANK, "world_size": WORLD}
    found = {
        "lightning, budget": fit(STREAMS["budget"](**ranks).to_torch()),
        "lightning, endless": fit(STREAMS["count"](epochs=None, **ranks).to_torch(), max_steps=2),
        "lightning, limit": fit(STREAMS["count"](**ranks).to_torch(), limit_train_batches=3),
        "lightning, DataLoader": fit(wrapped(STREAMS["count"](**ranks))),
        "fine: lightning": fit(STREAMS["count"](**ranks).to_torch()),
        "fine: accelerate": prepared(lambda: STREAMS["count"]().map(lambda batch: batch["id"])),
        "trainer, columns": complaint(lambda: by_trainers_own_sampler(remove_unused_columns=True)),
    }
    if WORLD > 1:
        return found | {"accelerate, ranks": prepared(lambda: STREAMS["count"](**ranks))}
    return found | {"accelerate, Ragged": prepared(STREAMS["count"])}


def main():
    accelerate.PartialState(cpu=True)
    results = {}
    for train in (under_lightning, under_accelerate, under_trainer, under_torchdata):
        for kind, stream in STREAMS.items():
            name = f"{train.__name__.removeprefix('under_')}-{kind}"
            at = 2 * (len(stream(world_size=WORLD)) // 2 + 2)  # This is early in the second loop.
            result = results[name] = {"at": at, "whole": train(stream, FOLDER / f"{WORLD}-{name}", at)}
            result["resumed"] = train(stream, FOLDER / f"{WORLD}-{name}", None)
            if sys.argv[2:] and train is not under_torchdata:
                result["moved"] = train(stream, FOLDER / f"{sys.argv[2]}-{name}", None)
    ends = results["ends"] = {
        "epochs": from_lightnings_default_checkpoint(FOLDER / f"{WORLD}-e", {"max_epochs": 2}, {"max_epochs": 5}, 4),
        "steps": from_lightnings_default_checkpoint(FOLDER / f"{WORLD}-s", {"max_steps": 8}, {"max_steps": 20}, 4),
        "reloaded": with_a_new_loader_each_epoch()[:20],
        "line": [ids_of(batch) for batch in STREAMS["budget"]().to_loader(steps=20)],
    }
    if sys.argv[2:]:
        ends["moved"] = from_lightnings_default_checkpoint(FOLDER / f"{sys.argv[2]}-e", None, {"max_epochs": 6}, 4)
    whole = by_trainers_own_sampler()
    resumed = by_trainers_own_sampler(str(FOLDER / f"{WORLD}-sampler" / "checkpoint-11"), save_strategy="no")
    results |= {"sampler": {"whole": whole, "resumed": resumed}, "complaints": complaints_about_to_torch()}
    (FOLDER / f"{WORLD}-{RANK}.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main()
