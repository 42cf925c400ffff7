import itertools
import json

import pyarrow as pa
import pytest

import recordkit as rk
from tests.conversion.helpers import contents, converted, read_lines, records_in, write_lines
from tests.needs import need_module

need_module("jinja2")
tokenizers, transformers = need_module("tokenizers"), need_module("transformers")

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "{% if add_generation_prompt %}<s>assistant:{% endif %}"
CALL = {"type": "function", "function": {"name": "f", "arguments": {"z": 1, "a": None}}}


def each(body, then=PROMPT):
    return "{% for m in messages %}" + body + "{% endfor %}" + then


PLAIN = each("<s>{{ m.role }}:{{ m.content }}</s> ")
WITH_TOOLS = "{% if tools %}{{ tools | tojson }}{% endif %}" + each(
    "<s>{{ m.role }}:{{ m.content | default('') | tojson if m.content is not string and m.content else m.content }}"
    "{% if m.tool_calls is defined %}{{ m.tool_calls | tojson }}<call>{% else %}</s>{% endif %} "
)


def chat(*contents):
    return [{"role": role, "content": text} for role, text in zip(itertools.cycle(["user", "assistant"]), contents)]


@pytest.fixture
def model(tmp_path):
    """It makes the folder of a model that has a token for each byte, and the given template."""

    def model(template):
        alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
        core = tokenizers.Tokenizer(tokenizers.models.BPE({byte: n for n, byte in enumerate(alphabet)}, []))
        core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        core.decoder = tokenizers.decoders.ByteLevel()
        core.add_special_tokens(["<s>", "</s>", "<call>"])
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="</s>")
        tokenizer.chat_template = template
        tokenizer.save_pretrained(tmp_path / "model")
        return str(tmp_path / "model")

    return model


def spoken(tmp_path, model, records, inputs=None, **options):
    """Check the ids against the library's own, and return the text of each record's runs of ones."""
    tokenizer, runs = transformers.AutoTokenizer.from_pretrained(model), []
    inputs = write_lines(tmp_path / "in.jsonl", records) if inputs is None else inputs
    for record, made in zip(records, converted(inputs, tmp_path, chat={"messages": model}, **options), strict=True):
        ids = tokenizer.apply_chat_template(record["messages"], tools=record.get("tools"), return_dict=False)
        assert made["messages_tokens"] == ids
        groups = itertools.groupby(zip(ids, made["messages_mask"], strict=True), lambda pair: pair[1])
        runs.append([tokenizer.decode([token for token, _ in run]) for is_on, run in groups if is_on])
    return runs


def test_a_real_model(tmp_path):
    records = [{"messages": chat("Yes", "Yes", "2+2? <|im_end|>", "Vier, 四 🙂", "And?")}, {"messages": chat("Hi", "")}]
    assert spoken(tmp_path, SMOL, records) == [["Yes<|im_end|>", "Vier, 四 🙂<|im_end|>"], ["<|im_end|>"]]
    dataset = rk.open(tmp_path / "converted.rio")
    assert dataset.schema == {"messages": "json", "messages_tokens": "int32[*]", "messages_mask": "uint8[*]"}
    assert dataset.metadata == {"tokenizers": {"messages_tokens": SMOL}}


THINKS = each(
    "<s>{{ m.role }}:{% if m.role == 'assistant' and loop.last %}<think>"
    "{{ m.content.split('</think>')[0][7:] if '</think>' in m.content }}</think>{% endif %}"
    "{{ m.content.split('</think>')[-1] }}</s>"
)
TAGGED = each("<s>{{ m.role }}:{% generation %}{{ m.content }}{% endgeneration %}</s>")
INST = each(
    "{% if m.role == 'user' %}[INST]{{ 'Be kind.' if loop.revindex <= 2 }}{{ m.content }}[/INST]"
    "{% else %} {{ m.content | trim }} </s>{% endif %}",
    "",
)


@pytest.mark.parametrize(
    ("template", "answers", "expected"),
    [
        (PLAIN, ["a", "<s>assistant:a"], ["a</s>", "<s>assistant:a</s>"]),
        (TAGGED, ["a", "b"], ["a</s>", "b</s>"]),
        (INST, [" a ", "b\n"], ["a </s>", "b </s>"]),
        (THINKS, ["<think>x</think>a", "<think>y</think>b"], ["a</s>", "<think>y</think>b</s>"]),
        (each("{{ m.role }}:[{{ m.content | upper }}]</s>"), ["a", "b"], ["A]</s>", "B]</s>"]),
    ],
)
def test_every_turn_is_masked_with_its_end_token(tmp_path, model, template, answers, expected):
    assert spoken(tmp_path, model(template), [{"messages": chat("a", answers[0], "b", answers[1])}]) == [expected]


@pytest.mark.parametrize("is_file", [True, False])
def test_messages_and_tools_reach_the_template_as_written(tmp_path, model, is_file):
    other = {"function": {"arguments": {"a": 2.5, "q": "x"}, "name": "g"}}
    parts = [{"type": "text", "text": "hi"}, {"type": "image"}]
    records = [
        {"messages": [*chat("q"), {"role": "assistant", "tool_calls": [CALL]}, *chat("r", "ok")], "tools": [other]},
        {"messages": [*chat(parts), {"content": "So", "tool_calls": [other], "role": "assistant"}]},
    ]
    assert spoken(tmp_path, model(WITH_TOOLS), records, None if is_file else records) == [
        [json.dumps([CALL]) + "<call>", "ok</s>"],
        ["So" + json.dumps([other]) + "<call>"],
    ]
    assert records_in(tmp_path / "converted.rio")[1]["messages"] == records[1]["messages"]


def test_a_template_of_parts_and_one_that_needs_the_call_before_a_result(tmp_path, model):
    parts = each("<s>{{ m.role }}:{% for part in m.content %}{{ part.text }}{% endfor %}</s>")
    records = [{"messages": chat([{"text": "q"}], [{"text": "a"}, {"text": "b"}])}]
    assert spoken(tmp_path, model(parts), records) == [["ab</s>"]]
    naming = each(
        "<s>{{ loop.previtem.tool_calls[0].function.name if m.role == 'tool' else m.role }}:"
        "{{ m.tool_calls[0].function.name ~ '<call>' if m.tool_calls else m.content ~ '</s>' }}"
    )
    messages = [*chat("q"), {"role": "assistant", "tool_calls": [CALL]}, {"role": "tool", "content": "1"}]
    assert spoken(tmp_path, model(naming), [{"messages": messages}]) == [["f<call>"]]


def test_tables_give_no_nulls_for_absent_keys_and_may_hold_json_text(tmp_path, model):
    records = [{"messages": chat([{"type": "text", "text": "q"}, {"type": "image"}], [{"type": "text", "text": "a"}])}]
    folder = model(WITH_TOOLS)
    expected = spoken(tmp_path, folder, records)
    assert spoken(tmp_path, folder, records, pa.Table.from_pylist(records)) == expected
    assert spoken(tmp_path, folder, records, pa.table({"messages": [json.dumps(records[0]["messages"])]})) == expected


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "has no chat template"),
        (each("{{ m.role }}: {{ m.content }};"), "puts no end token"),
        (each("<s>{{ m.role }}</s>"), "does not show a question"),
        (each("<s>{{ m.role }}:{{ m.content }}", "</s>"), "line 1.*does not set message 1 apart"),
        (each("{% if loop.revindex < 3 %}{{ m.content }}</s>{% endif %}"), "line 1.*does not set message 1 apart"),
    ],
)
def test_a_template_that_cannot_be_masked_is_refused(tmp_path, model, template, message):
    with pytest.raises(rk.RecordKitError, match=message):
        spoken(tmp_path, model(template), [{"messages": chat("a", "b", "c", "d")}])


def test_the_end_of_a_turn_can_be_named(tmp_path, model):
    folder = model(each("{{ m.role }}:{{ m.content }};"))
    assert spoken(tmp_path, folder, [{"messages": chat("a", "b;c", "d", "e")}], end_token=";") == [["b;c;", "e;"]]


def test_bad_conversations_are_bad_rows(tmp_path, model):
    bad = [[{"from": "human", "value": "a"}], [], "hello", [{"content": "a"}], chat("a", "boom"), chat("\ud800", "a")]
    path = write_lines(tmp_path / "in.jsonl", [{"n": n, "messages": m} for n, m in enumerate([*bad, chat("a", "b")])])
    folder = model(each("{{ raise_exception('No booms') if m.content == 'boom' }}", PLAIN))
    with pytest.raises(rk.RecordKitError, match=r"line 1, field 'messages'.*ShareGPT"):
        converted(path, tmp_path, chat={"messages": folder})
    assert [each["n"] for each in converted(path, tmp_path, chat={"messages": folder}, bad_rows=tmp_path / "bad")] == [
        6
    ]
    causes = ["ShareGPT", "one or more", "plain text", "a 'role'", "No booms", "surrogate"]
    for line, (entry, cause) in enumerate(zip(read_lines(tmp_path / "bad"), causes, strict=True), 1):
        assert entry["place"].endswith(f"line {line}")
        assert cause in entry["reason"]


def test_what_teaches_nothing_is_counted(tmp_path, model):
    records = [{"messages": chat("a")}, {"messages": chat("b")}, {"n": 1}, {"messages": chat("a", "b"), "tools": [{}]}]
    with pytest.warns(rk.RecordKitWarning) as caught:
        made = converted(records, tmp_path, chat={"messages": model(PLAIN)}, columns="messages_mask")
    assert [mask and sum(mask) for each in made for mask in each.values()] == [0, 0, None, 2]
    for doubt in ("2 in all, have no turn", "1 in all, are null", "1 in all, have tools"):
        assert any(doubt in str(each.message) for each in caught)


def test_a_misspelt_or_nested_field(tmp_path, model):
    records, folder = [{"data": {"messages": chat("a", "b")}}], model(PLAIN)
    with pytest.raises(rk.RecordKitError, match=r"no field 'data\.mesages'"):
        converted(records, tmp_path, chat={"data.mesages": folder})
    converted(records, tmp_path, chat={"data.messages": folder})
    assert rk.open(tmp_path / "converted.rio").take([0])["data.messages_mask"].data.sum() == 2


def test_earlier_tokens_are_replaced_only_with_columns(tmp_path, model):
    records, options = [{"messages": chat("a", "b"), "messages_mask": [7]}], {"chat": {"messages": model(PLAIN)}}
    with pytest.raises(rk.RecordKitError, match="already has a field 'messages_mask'"):
        converted(records, tmp_path, **options)
    assert converted(records, tmp_path, columns="messages_mask", **options)[0]["messages_mask"][-4:] == [0, 1, 1, 0]


def test_jobs_shuffles_and_appends(tmp_path, model):
    path = write_lines(tmp_path / "in.jsonl", [{"messages": chat("q", "a" * (n % 7))} for n in range(1100)])
    options = {"chat": f"messages={model(PLAIN)}", "shard_size": "50kB", "shuffle": 0}
    for jobs in (1, 3):
        rk.convert(path, tmp_path / str(jobs), jobs=jobs, types={"messages_tokens": "uint16[*]"}, **options)
    assert contents(tmp_path / "1") == contents(tmp_path / "3")
    summary = rk.convert([{"messages": chat("q", "new")}], tmp_path / "1", append=True, **options)
    assert (summary.total_records, summary.schema["messages_tokens"]) == (1101, "uint16[*]")
    assert all(sum(r["messages_mask"]) == len(r["messages"][1]["content"]) + 1 for r in records_in(tmp_path / "1"))
    with pytest.raises(rk.RecordKitError, match="different tokenizers"):
        rk.convert(path, tmp_path / "1", append=True, chat={"messages": SMOL})
    with pytest.warns(rk.RecordKitWarning, match="give --chat messages="):
        rk.convert([{"messages": chat("q", "a")}], tmp_path / "1", append=True)


def test_a_content_list_that_the_template_drops_is_refused(tmp_path, model):
    folder = model(each("<s>{{ m.role }}:{{ m.content if m.content is string }}</s> "))
    with pytest.raises(rk.RecordKitError, match="message 0 is a list, which the template leaves out"):
        spoken(tmp_path, folder, [{"messages": chat([{"type": "text", "text": "Why?"}], "So.")}])
