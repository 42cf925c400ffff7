"""Pre-train a tiny language model on 70% prose and 30% code, counted in tokens.

recordkit convert samples/corpus.jsonl -o corpus.rio --eos --tokenize text=HuggingFaceTB/SmolLM2-135M-Instruct
python samples/pretrain.py corpus.rio
"""

import argparse

import torch
import transformers

import recordkit as rk
from recordkit.torch import CausalLM, Loader

CONTEXT = 64


def batches(path: str, steps: int) -> Loader:
    corpus = rk.open(path, columns=["source", "text_tokens"])
    parts = [corpus.filter(lambda b, name=name: b["source"] == name, "source") for name in ("prose", "code")]
    mixed = rk.mix([part.pack(CONTEXT, strategy="concat") for part in parts], weights=[0.7, 0.3])
    return mixed.stream(batch_size=4, shuffle=True).map(CausalLM("text_tokens")).to_loader(steps=steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", help="the converted corpus")
    parser.add_argument("--steps", type=int, default=40, help="in each of five rounds")
    options = parser.parse_args()

    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(rk.open(options.path).metadata["tokenizers"]["text_tokens"])
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=len(tokenizer), tie_word_embeddings=True, **sizes)
    )
    optimizer, loader = torch.optim.AdamW(model.parameters(), lr=1e-2), batches(options.path, options.steps)
    for number in range(1, 6):  # Each loop goes on from the last.
        for batch in loader:
            loss = model(**batch).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"Step {number * len(loader)}: loss {loss.item():.2f}")


if __name__ == "__main__":
    main()
