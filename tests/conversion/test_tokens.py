import json
import pickle

import pytest

import recordkit as rk
from recordkit.conversion.tokens import Tokenizer
from recordkit.storage import Storage
from tests.conversion.helpers import records_in
from tests.needs import need_module

need_module("tokenizers")
WORD_PIECE = {"unk_token": "?", "continuing_subword_prefix": "##", "max_input_chars_per_word": 9}
TOKENIZER = {
    "version": "1.0",
    "truncation": {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0},
    "padding": {
        "strategy": {"Fixed": 9},
        "direction": "Right",
        "pad_to_multiple_of": None,
        "pad_id": 0,
        "pad_type_id": 0,
        "pad_token": "?",
    },
    "added_tokens": [],
    "normalizer": None,
    "pre_tokenizer": {"type": "Whitespace"},
    "post_processor": None,
    "decoder": None,
    "model": {"type": "WordPiece", **WORD_PIECE, "vocab": {"?": 0, "a": 1, "b": 2}},
}


@pytest.fixture
def model(tmp_path):
    (tmp_path / "tokenizer.json").write_text(json.dumps(TOKENIZER))
    return tmp_path / "tokenizer.json"


def test_ids_go_beside_the_text_unpadded_and_uncut(tmp_path, model):
    summary = rk.convert(
        [{"text": "a b c a"}, {"text": None}, {"text": ""}], tmp_path / "a.rio", tokenize={"text": model}
    )
    assert summary.schema == {"text": "string", "text_tokens": "int32[*]"}
    assert summary.metadata == {"tokenizers": {"text_tokens": str(model)}}
    assert [record["text_tokens"] for record in records_in(tmp_path / "a.rio")] == [[1, 2, 0, 1], None, []]


def test_nested_text_is_tokenized_in_place_and_can_be_left_out(tmp_path, model):
    records = [{"chat": [{"says": "b a"}, None, {"says": None}]}, {"chat": None}]
    name = "chat.says_tokens"
    options = {"tokenize": f"chat.says={model.parent}", "columns": [name], "types": {name: "uint16[*,*]"}}
    assert rk.convert(records, tmp_path / "a.rio", **options).schema == {name: "uint16[*,*]"}
    assert records_in(tmp_path / "a.rio") == [
        {"chat": [{"says_tokens": [2, 1]}, None, {"says_tokens": None}]},
        {"chat": None},
    ]


def test_a_tokenizer_pickles(model):
    texts = rk.Batch({"text": ["b b a"]})
    tokenizer = pickle.loads(pickle.dumps(Tokenizer(str(model), Storage())))
    assert tokenizer.tokens(texts.schema.field("text"), texts["text"])[1].tolist() == [[2, 2, 1]]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"txet": "a"}, "no field 'text'"),
        ({"text": 1}, "is int64, and --tokenize needs text"),
        ({"text": "a", "text_tokens": [1]}, "already has a field"),
        ({"text": "\ud800"}, "record 0, field 'text'.*cannot tokenize"),
    ],
)
def test_what_cannot_be_tokenized_is_refused(tmp_path, model, record, message):
    with pytest.raises(rk.RecordKitError, match=message):
        rk.convert([record], tmp_path / "a.rio", tokenize={"text": model})


def test_a_file_that_is_no_tokenizer_is_refused(tmp_path, model):
    model.write_text("[]")
    with pytest.raises(rk.RecordKitError, match="cannot be loaded"):
        rk.convert([{"text": "a"}], tmp_path / "a.rio", tokenize={"text": model})


def test_the_tokenizer_of_an_earlier_conversion_stays_named(tmp_path, model):
    rk.convert([{"text": "a", "old": [7]}], tmp_path / "a.rio", metadata={"tokenizers": {"old": "gpt2"}})
    rk.convert(tmp_path / "a.rio", tmp_path / "b.rio", tokenize={"text": model})
    assert rk.open(tmp_path / "b.rio").metadata == {"tokenizers": {"old": "gpt2", "text_tokens": str(model)}}


def tokenized(model, output, shard_size=None, /, **changes):
    model.write_text(json.dumps(TOKENIZER | changes))
    rk.convert([{"text": "a b"}] * 2, output, tokenize={"text": model}, shard_size=shard_size)
    return output


@pytest.mark.parametrize(
    "changes",
    [
        {"model": {"type": "WordPiece", **WORD_PIECE, "vocab": {"?": 0, "b": 1, "a": 2}}},
        {"model": {"type": "Unigram", "unk_id": 0, "vocab": [["?", 0.0], ["b", -1.0], ["a", -1.0]]}},
        {"pre_tokenizer": {"type": "WhitespaceSplit"}},
    ],
)
def test_two_tokenizers_of_one_name_are_told_apart(tmp_path, model, changes):
    first, other = tokenized(model, tmp_path / "a.rio"), tokenized(model, tmp_path / "b", "1MB", **changes)
    rk.convert(rk.open(first)[:1], copy := tmp_path / "copy.rio")
    for merge in (
        lambda: rk.open([copy, other]).metadata,
        lambda: rk.convert([copy, other], tmp_path / "both.rio").metadata | rk.open(tmp_path / "both.rio").metadata,
        lambda: not rk.mix([rk.open(first).split([0.5, 0.5])[0], rk.open(other)]),
    ):
        with pytest.warns(rk.RecordKitWarning, match="different tokenizers for 'text_tokens', although of") as caught:
            assert not merge()
        assert len(caught) == 1


@pytest.mark.filterwarnings("error")
def test_an_append_keeps_the_tokenizer_and_the_type_of_the_ids(tmp_path, model):
    out, records = tmp_path / "out", [{"text": "a"}]
    rk.convert(records, out, append=True, tokenize={"text": model}, types={"text_tokens": "uint16[*]"})
    copy = tmp_path / "copy.json"
    copy.write_bytes(model.read_bytes())
    summary = rk.convert(records * 2, out, append=True, tokenize={"text": copy})
    assert (summary.schema["text_tokens"], summary.metadata) == (
        "uint16[*]",
        {"tokenizers": {"text_tokens": str(model)}},
    )
    assert records_in(out) == records_in(out)[:1] * 3
    with pytest.warns(rk.RecordKitWarning, match="theirs are null.*--tokenize text="):
        rk.convert(records, out, append=True)

    description = json.loads(model.read_text())
    description["model"]["vocab"]["another"] = 99
    model.write_text(json.dumps(description))
    rk.convert(records, tmp_path / "other.rio", tokenize={"text": model})
    for inputs, tokenize in ((records, {"text": model}), (tmp_path / "other.rio", None)):
        with pytest.raises(rk.RecordKitError, match=r"different tokenizers for 'text_tokens'.*one id would mean two"):
            rk.convert(inputs, out, append=True, tokenize=tokenize)
    assert len(rk.open(out)) == 4


def test_one_tokenizer_is_known_under_any_name(tmp_path, model):
    paths = [tokenized(model, tmp_path / "a.rio"), tokenized(tmp_path / "x.json", tmp_path / "b.rio", padding=None)]
    named = {"tokenizers": {"text_tokens": str(model)}}
    rk.convert([{"text": "a", "text_tokens": [1]}], tmp_path / "undigested.rio", metadata=named)
    paths.append(tmp_path / "undigested.rio")
    assert rk.open(paths).metadata == rk.convert(paths, tmp_path / "all.rio").metadata == named


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("tokenizer_config.json", {"eos_token": "b"}),
        ("special_tokens_map.json", {"eos_token": {"content": "b"}}),
        ("config.json", {"eos_token_id": 2}),
    ],
)
def test_eos_ends_each_text_once(tmp_path, model, name, settings):
    (tmp_path / name).write_text(json.dumps(settings))
    texts = [{"text": text} for text in ("a", "a b", "", None)]
    rk.convert(texts, tmp_path / "a.rio", tokenize={"text": model}, eos=True)
    assert [record["text_tokens"] for record in records_in(tmp_path / "a.rio")] == [[1, 2], [1, 2], [2], None]


def test_an_end_token_that_is_not_known_must_be_named(tmp_path, model):
    def convert(**options):
        rk.convert([{"text": "a"}], tmp_path / "a.rio", tokenize={"text": model}, overwrite=True, **options)
        return records_in(tmp_path / "a.rio")[0]["text_tokens"]

    (tmp_path / "config.json").write_text('{"eos_token_id": [1, 2]}')
    with pytest.raises(rk.RecordKitError, match="--end-token '</s>'"):
        convert(eos=True)
    with pytest.raises(rk.RecordKitError, match="has no token 3"):
        convert(eos=True, end_token=3)
    assert (convert(eos=True, end_token="b"), convert(eos=True, end_token=0)) == ([1, 2], [1, 0])
    with pytest.warns(rk.RecordKitWarning, match="--end-token is ignored"):
        assert convert(end_token="b") == [1]
    with pytest.warns(rk.RecordKitWarning, match="--eos is ignored"):
        rk.convert([{"text": "a"}], tmp_path / "b.rio", eos=True)


def test_gpt2_gets_its_end_token_only_when_asked(tmp_path):
    for eos, ids in ((False, [15496]), (True, [15496, 50256])):
        rk.convert([{"t": "Hello"}], tmp_path / "a.rio", tokenize="t=openai-community/gpt2", eos=eos, overwrite=True)
        assert records_in(tmp_path / "a.rio")[0]["t_tokens"] == ids
