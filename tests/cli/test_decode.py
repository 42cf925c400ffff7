import json

import pytest

import recordkit as rk
from tests.needs import need_module

tokenizers = need_module("tokenizers")


def save(words):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, "a"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(["</s>"])
    tokenizer.save("words.json")


@pytest.fixture
def decoded(run):
    save(["a", "b", "\x1b[2J\x9b\u202e"])
    return lambda *arguments: list(map(json.loads, run("cat", "--decode", *arguments).out.splitlines()))


def test_fields_nested_or_packed_are_shown_as_text(run, decoded):
    records = [{"text": "a b", "chat": [{"says": "b"}, {"says": None}]}, {"text": "b", "chat": None}]
    rk.convert(records, "in.jsonl")
    flags = ["--tokenize", "text=words.json", "--tokenize", "chat.says=words.json", "--eos", "--end-token", "3"]
    assert run("convert", "in.jsonl", "-o", "a.rio", *flags).code == 0
    assert decoded("a.rio", "--columns", "text_tokens,chat.says_tokens") == [
        {"text_tokens": "a b </s>", "chat": [{"says_tokens": "b </s>"}, {"says_tokens": None}]},
        {"text_tokens": "b </s>", "chat": None},
    ]
    rk.convert(rk.open("a.rio", columns="text_tokens").pack(8, length_of="text_tokens"), "packed.rio")
    assert decoded("packed.rio") == [{"text_tokens": ["a b </s>", "b </s>"]}]


def test_text_is_inert_and_unknown_ids_are_spelt_out(run, decoded):
    rk.convert(
        [{"ids": [2, -100, 9]}], "a.rio", types={"ids": "int32[3]"}, metadata={"tokenizers": {"ids": "words.json"}}
    )
    assert run("cat", "a.rio", "--decode").out == '{"ids": "\\u001b[2J\\u009b\\u202e<id -100><id 9>"}\n'


def test_a_missing_or_changed_tokenizer_is_refused(run, decoded, small):
    assert "names no tokenizer" in run("cat", small, "--decode").err
    rk.convert([{"text": "a"}], "a.rio", tokenize="text=words.json")
    save(["b", "a"])
    assert "no longer the tokenizer that made 'text_tokens'" in run("cat", "a.rio", "--decode").err
