import pickle

import numpy as np
import pytest

import recordkit as rk
from tests.builders import write_records
from tests.needs import need_module

torch = need_module("torch")
CausalLM = need_module("recordkit.torch").CausalLM
SIZES = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
MODELS = {
    "llama": {"intermediate_size": 32, "max_position_embeddings": 12},
    "qwen2": {"intermediate_size": 32, "num_key_value_heads": 1},
    "gpt2": {"n_positions": 12, "bos_token_id": 0, "eos_token_id": 0},
}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    rng = np.random.default_rng(0)
    records = [
        {"t": rng.integers(0, 50, n).tolist(), "m": rng.integers(0, 2, n).tolist()} for n in (5, 12, 1, 0, 7, 9, 3)
    ]
    return rk.open(write_records(tmp_path_factory.mktemp("causal") / "a.rio", records))


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("name", MODELS)
def test_the_loss_on_packed_rows_is_that_of_the_records_one_by_one(dataset, name, attention):
    transformers = need_module("transformers")
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **SIZES, **MODELS[name], initializer_range=0.5)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval()
    losses = []
    for record in dataset:
        if len(tokens := torch.tensor(record["t"])):
            each = torch.nn.functional.cross_entropy(model(tokens[None]).logits[0, :-1], tokens[1:], reduction="none")
            losses += each[record["m"][1:] == 1].tolist()
    collate, rows = pickle.loads(pickle.dumps(CausalLM("t", "m"))), dataset.pack(30, ["t", "m"])
    for batch in rows.take([0, 1]), dataset.take(range(7)), [rows[0], rows[1]]:
        assert model(**collate(batch)).loss.item() == pytest.approx(np.mean(losses), rel=1e-5)
    assert model(**collate(rows.take([0, 1])) | {"use_cache": True}).loss.item() != pytest.approx(
        np.mean(losses), rel=1e-3
    )


def test_the_arguments_describe_pieces_and_padding():
    inputs = CausalLM("t", "m", pad_id=9)(
        rk.Batch({"t": [[[1, 2, 3], [], [4, 5]], [[6]]], "m": [[[1, 0, 1], [], [1, 1]], [[1]]]})
    )
    assert inputs["input_ids"].tolist() == [[1, 2, 3, 4, 5], [6, 9, 9, 9, 9]]
    assert inputs["labels"].tolist() == [[-100, -100, 3, -100, 5], [-100] * 5]
    assert inputs["position_ids"].tolist() == [[0, 1, 2, 0, 1], [0, 0, 1, 2, 0]]
    assert inputs["cu_seq_lens_q"].tolist() == inputs["cu_seq_lens_k"].tolist() == [0, 3, 5, 6, 9, 10]
    assert (inputs["max_length_q"], inputs["max_length_k"], inputs["cu_seq_lens_q"].dtype) == (3, 3, torch.int32)
    assert {inputs[name].dtype for name in ("input_ids", "labels", "position_ids")} == {torch.int64}
    assert "attention_mask" not in inputs and inputs["use_cache"] is False


def test_rows_of_a_fixed_length_are_pieces():
    assert CausalLM("t")(rk.Batch({"t": np.array([[1, 2], [3, 4]])}))["labels"].tolist() == [[-100, 2, -100, 4]]


def test_an_empty_batch_is_one_token_of_padding(dataset):
    for empty in dataset.take([]), dataset.pack(30, "t").take([]):
        assert CausalLM("t")(empty)["labels"].tolist() == [[-100]]


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (["t", "m"], "remove_unused_columns=False"),
        ([{"labels": [1]}], "remove_unused_columns=False"),
        (rk.Batch({"t": [[1, 2]], "m": [[1]]}), r"length_of=\['t', 'm'\]"),
        (rk.Batch({"t": [[1, None]], "m": [[1, 1]]}), "a null is no token"),
        (rk.Batch({"t": ["text"], "m": [[1]]}), "whole numbers"),
    ],
)
def test_what_cannot_be_collated_is_explained(batch, message):
    with pytest.raises(rk.RecordKitError, match=message):
        CausalLM("t", "m")(batch)
