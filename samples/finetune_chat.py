"""Teach a tiny model to answer in a chat, with an unmodified Trainer. Only what the assistant says is learned.

recordkit convert samples/chats.jsonl -o chats.rio --chat messages=HuggingFaceTB/SmolLM2-135M-Instruct
python samples/finetune_chat.py chats.rio
"""

import argparse
import tempfile

import transformers

import recordkit as rk
from recordkit.torch import CausalLM


def main(folder: str) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", help="the converted chats")
    parser.add_argument("--steps", type=int, default=200)
    options = parser.parse_args()

    chats = rk.open(options.path, columns=["messages_tokens", "messages_mask"])
    rows = chats.pack(128, length_of=["messages_tokens", "messages_mask"], too_long="truncate")
    collate = CausalLM("messages_tokens", mask="messages_mask")

    transformers.set_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(chats.metadata["tokenizers"]["messages_tokens"])
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=len(tokenizer), tie_word_embeddings=True, **sizes)
    )
    args = transformers.TrainingArguments(
        folder,
        remove_unused_columns=False,
        per_device_train_batch_size=2,
        max_steps=options.steps,
        learning_rate=1e-2,
        logging_steps=50,
        save_strategy="no",
        report_to="none",
    )
    transformers.Trainer(model, args, train_dataset=rows, data_collator=collate).train()

    question = [{"role": "user", "content": "What is the opposite of hot?"}]
    prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_dict=True, return_tensors="pt")
    answer = model.generate(**prompt.to(model.device), max_new_tokens=8, eos_token_id=tokenizer.eos_token_id)
    print(question[0]["content"], tokenizer.decode(answer[0, prompt["input_ids"].shape[1] :], skip_special_tokens=True))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
