"""Convert a JSON Lines file, then stream it shuffled: python samples/quickstart.py"""

import tempfile
from pathlib import Path

import recordkit as rk

with tempfile.TemporaryDirectory() as folder:
    output = Path(folder, "train.rio")
    rk.convert(Path(__file__).with_name("reviews.jsonl"), output, types={"tokens": "int32[*]"})

    dataset = rk.open(output)
    print(dataset)
    for step, batch in enumerate(dataset.stream(batch_size=64, shuffle=True, seed=0)):
        tokens = batch["tokens"]
        print(f"step {step}: {len(batch)} records, {len(tokens.data)} tokens, offsets {tokens.offsets[:4].tolist()}...")
