"""What Paddle's cases leave out: PyTorch's results, empty and nested sequences, extreme scores, and mistakes."""

import itertools

import numpy as np
import pytest

import recordkit as rk
from recordkit import layers, ops
from recordkit import runtime as rt
from tests.needs import need_module
from tests.ops.cases import lod_of

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def scope():
    with rt.scope_guard(rt.Scope()):
        yield


def floats(*shape, dtype=np.float32):
    return RANDOM.standard_normal(shape).astype(dtype)


def sequences(lengths, width, dtype=np.float32):
    return rk.LoDTensor.from_lengths(floats(sum(lengths), width, dtype=dtype), lengths)


def assert_near(got, want):
    np.testing.assert_allclose(got.data, want.detach().numpy(), rtol=1e-3, atol=2e-5)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_attention_is_pytorchs(causal, dtype):
    torch, lengths = need_module("torch"), [5, 0, 300, 1]
    *qkv, dout = (sequences(lengths, width, dtype) for width in (12, 12, 6, 6))
    with rt.Tape() as tape:
        out = ops.sequence_attention(*qkv, 3, causal)
    theirs = [torch.tensor(it.data, requires_grad=True) for it in qkv]
    by_head = [it.unflatten(1, (3, -1)).transpose(0, 1).split(lengths, 1) for it in theirs]
    parts = [
        torch.nn.functional.scaled_dot_product_attention(*it, is_causal=causal) for it in zip(*by_head, strict=True)
    ]
    want = torch.cat(parts, 1).transpose(0, 1).flatten(1)
    wanted = [want, *torch.autograd.grad(want, theirs, torch.tensor(dout.data))]
    for got, want in zip([out, *tape.gradient(out, qkv, dout)], wanted, strict=True):
        assert_near(got, want)


def test_the_bidirectional_lstm_is_pytorchs():
    torch, x, layer = need_module("torch"), sequences([3, 9, 1], 5), layers.LSTM(5, 4, bidirectional=True)
    peer, order = torch.nn.LSTM(5, 4, bidirectional=True), np.arange(16).reshape(4, 4)[[1, 2, 0, 3]].ravel()
    weights = [it.data.T[order] for it in layer.parameters()]
    weights = [*weights[:3], np.zeros(16), *weights[3:], np.zeros(16)]
    peer.load_state_dict(dict(zip(peer.state_dict(), map(torch.tensor, weights), strict=True)))
    want = torch.cat([peer(torch.tensor(sequence))[0] for sequence in x])
    want.square().sum().backward()
    with rt.Tape() as tape:
        out = layer(x)
        pairs = tape.backward(ops.reduce_sum(out**2))
    assert_near(out, want)
    theirs = [it.grad for name, it in peer.named_parameters() if "bias_hh" not in name]
    for (_, got), want in zip(pairs, theirs, strict=True):
        assert_near(rk.Tensor(got.data.T[order]), want)


def test_the_attention_layer_and_layer_norm_are_pytorchs():
    torch, x, layer = need_module("torch"), sequences([3, 6], 8), layers.SelfAttention(8, 2)
    peer, inputs = torch.nn.MultiheadAttention(8, 2, bias=False), (layer.query, layer.key, layer.value)
    peer.in_proj_weight.data = torch.tensor(np.vstack([it.weight.data.T for it in inputs]))
    peer.out_proj.weight.data = torch.tensor(layer.output.weight.data.T)
    want = torch.cat([peer(*[torch.tensor(sequence)] * 3)[0] for sequence in x])
    assert_near(layers.LayerNorm(8)(layer(x)), torch.nn.functional.layer_norm(want, [8]))
    assert len(layer.parameters()) == 8 and not np.array_equal(layer.query.weight.data, layer.key.weight.data)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [1, 1000])
def test_the_crf_sums_over_all_paths_and_finds_the_best(scale):
    emission, transition = sequences([4], 3, np.float64) * scale, floats(5, 3, dtype=np.float64) * scale
    transition[[0, 2, 3, 4], 1] = transition[4, 0] = -np.inf  # No path has the tag 1, or goes from 2 to 0.
    paths = np.array(list(itertools.product(range(3), repeat=4)))
    scores = emission.data[np.arange(4), paths].sum(1) + transition[2 + paths[:, :-1], paths[:, 1:]].sum(1)
    scores += transition[0, paths[:, 0]] + transition[1, paths[:, -1]]
    with rt.Tape() as tape:
        loss = ops.linear_chain_crf(emission, transition, [0, 0, 2, 2])
    assert float(loss) == pytest.approx(np.logaddexp.reduce(scores) - scores[8])
    assert all(np.isfinite(it.data).all() for it in tape.gradient(loss, [emission, transition]))
    best = paths[scores.argmax()]
    assert ops.crf_decoding(emission, transition).data.ravel().tolist() == best.tolist()
    assert ops.crf_decoding(emission, transition, [0, 0, 2, 2]).data.ravel().tolist() == (best == paths[8]).tolist()


def test_a_long_sequence_loses_no_precision_in_the_crf():
    emission = rk.LoDTensor(np.tile(np.float32([[1000, 990]]), (3000, 1)), [[0, 3000]])
    loss = ops.linear_chain_crf(emission, np.zeros((4, 2), np.float32), np.zeros(3000, int))
    assert float(loss) == pytest.approx(3000 * np.log1p(np.exp(-10)), rel=1e-4)


MODELS = {
    "lstm": lambda: layers.LSTM(4, 3, bidirectional=True),
    "gru": lambda: layers.GRU(4, 3, bidirectional=True),
    "attention": lambda: layers.SelfAttention(4, 2, causal=True),
    "norm": lambda: layers.LayerNorm(4),
    "crf": lambda: layers.CRF(4),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("lod", [[[0, 0, 2, 2, 7, 7]], [[0, 2, 2, 3], [0, 3, 3, 7]], [[0, 0, 0]], [[0]], [[0, 0], [0]]])
def test_empty_sequences_and_outer_levels_change_nothing(name, lod):
    layer, rows = MODELS[name](), floats(lod[-1][-1], 4)
    for parameter in layer.parameters():
        parameter.data[...] = floats(*parameter.shape)

    def compute(graph, x):
        out = layer(x, np.arange(len(rows)) % 4) if name == "crf" else layer(x)
        return [out, *graph.gradient(ops.square(out), [x, *layer.parameters()])]

    with rt.Tape() as tape:
        wanted = compute(tape, rk.LoDTensor(rows, [np.unique(lod[-1])]))
    with rt.Program() as program:
        fetch = compute(program, rt.data("x", rk.LoDTensor(rows, lod).type))
    out, *gradients = rt.Executor().run(program, {"x": rk.LoDTensor(rows, lod)}, fetch)
    assert lod_of(out) == (lod[:-1] if name == "crf" else lod)
    if name == "crf":
        assert not out.data[np.diff(lod[-1]) == 0].any() and lod_of(layer.decode(rk.LoDTensor(rows, lod))) == lod
        out = rk.Tensor(out.data[np.diff(lod[-1]) > 0])
    for got, want in zip([out, *gradients], wanted, strict=True):
        np.testing.assert_allclose(got.data, want.data, rtol=1e-5, atol=1e-6)


def test_inputs_may_be_read_only_and_in_any_order_in_memory():
    def awkward(value):
        data = np.asfortranarray(value.data)
        data.flags.writeable = False
        return rk.LoDTensor(data, value.lod)

    x, state = sequences([2, 3], 12), rk.LoDTensor(floats(2, 4))
    for op, inputs in [
        (ops.dynamic_gru, [x, rk.LoDTensor(floats(4, 12)), rk.LoDTensor(floats(1, 12)), state]),
        (lambda *both: ops.dynamic_lstm(*both)[1], [x, rk.LoDTensor(floats(3, 12))]),
        (ops.sequence_attention, [x, x * 2, x + 1]),
        (ops.layer_norm, [x]),
        (lambda *both: ops.linear_chain_crf(*both, [0, 1, 2, 3, 4]), [x, rk.LoDTensor(floats(14, 12))]),
    ]:
        results = []
        for given in inputs, list(map(awkward, inputs)):
            with rt.Tape() as tape:
                out = op(*given)
            results.append([out, *tape.gradient(out, given, awkward(out))])
        for got, want in zip(*results, strict=True):
            np.testing.assert_allclose(got.data, want.data, rtol=1e-4, atol=1e-5)


def test_a_slice_keeps_the_lod_unless_it_cuts_rows():
    x = sequences([1, 2], 4)
    assert lod_of(ops.slice(x, [-1], [1], [3])) == [[0, 1, 3]]
    assert lod_of(ops.slice(x, [0], [0], [3])) == lod_of(ops.gather(x, [2, 1, 0])) == []
    assert ops.slice(x, [1], [3], [1]).shape == (3, 0) and ops.gather(x, []).shape == (0, 4)


@pytest.mark.parametrize(
    ("shape", "options", "wanted"),
    [
        ((6,), {}, (2,)),
        ((4, 5, 6), {}, (4, 5, 2)),
        ((4, 5, 7, 6), {}, (4, 5, 7, 2)),
        ((4, 2, 3), {}, (4, 2)),
        ((4, 5, 2, 3), {}, (4, 5, 2)),
        ((4, 1, 1, 6), {}, (4, 2)),
        ((4, 1, 6), {"num_flatten_dims": 2}, (4, 1, 2)),
        ((4, 0, 6), {}, (4, 0, 2)),
    ],
)
def test_linear_takes_any_rank(shape, options, wanted):
    layer, x = layers.Linear(6, 2, **options), floats(*shape)
    layer.bias.data[:] = 1, 2
    with rt.Tape() as tape:
        out = layer(x)
    np.testing.assert_allclose(out.data, (x.reshape(-1, 6) @ layer.weight.data + [1, 2]).reshape(wanted), atol=1e-5)
    assert out.shape == wanted and tape.gradient(out, x)[0].shape == shape


def test_linear_takes_padded_sequences_in_a_program():
    with rt.Program() as program:
        out = layers.Linear(6, 2)(ops.sequence_pad(rt.data("x", "float32[*,6]"))[0])
    assert rt.Executor().run(program, {"x": sequences([1, 3], 6)}, [out])[0].shape == (2, 3, 2)


@pytest.mark.parametrize("kind", [layers.Linear, layers.LSTM, layers.GRU])
@pytest.mark.parametrize("lengths", [[2, 0, 3], [0]])
def test_a_series_of_single_numbers_is_a_column(kind, lengths):
    layer, column = kind(1, 3), sequences(lengths, 1)
    series = rk.LoDTensor(column.data[:, 0], column.lod)
    with rt.Program() as program:
        out = layer(rt.data("x", "float32[*]"))
    assert (
        layer(column).tolist() == layer(series).tolist() == rt.Executor().run(program, {"x": series}, out)[0].tolist()
    )


def test_a_crf_takes_an_empty_list_for_the_labels_of_empty_sequences():
    assert layers.CRF(3)(sequences([0, 0], 3), []).tolist() == [[0], [0]]


def test_a_layer_lists_the_parameters_of_the_layers_that_it_holds():
    class Tagger(layers.Layer):
        def __init__(self):
            super().__init__()
            self.stack, self.crf = [layers.GRU(2, 2, name="a"), layers.LayerNorm(2, name="b")], layers.CRF(2, name="c")
            self.crf.owner, self.heads = self, {"only": layers.Linear(2, 2, bias=False, name="d")}

    names = ["a.input_weight", "a.weight", "a.bias", "b.weight", "b.bias", "c.transition", "d.weight"]
    assert [it.name for it in Tagger().parameters()] == names


X, OTHER = sequences([1, 2], 12), sequences([2, 1], 12)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: ops.dynamic_lstm(X.data, floats(3, 12)), "must hold sequences"),
        (lambda: ops.dynamic_lstm(X, floats(4, 16)), r"must have \[\?,16\].*Project it first"),
        (lambda: ops.dynamic_lstm(X, floats(4, 12)), r"Weight has the shape \[4,12\], but must have \[4,16\]"),
        (lambda: ops.dynamic_lstm(X, floats(3, 12), floats(12)), "use_peepholes=False"),
        (lambda: ops.dynamic_lstm(X, floats(3, 12), c_0=floats(3, 3)), "C0 has 3 entries, but Input has 2"),
        (lambda: ops.dynamic_gru(X, floats(4, 12), np.zeros(12)), "mix float32 and float64"),
        (lambda: ops.sequence_attention(X, X, X, 5), "12 columns of Q do not make 5"),
        (lambda: ops.sequence_attention(X, X, X, 0), "heads must be a whole number"),
        (lambda: ops.sequence_attention(X, OTHER, X), "sequences of K differ"),
        (lambda: layers.SelfAttention(6, 4), "multiple of 4"),
        (lambda: ops.linear_chain_crf(X, floats(12, 12), [0, 0, 0]), r"must have \[14,12\]"),
        (lambda: ops.linear_chain_crf(X, floats(14, 12), [0, 12, 0]), "label 12, at position 1.*12 tags"),
        (lambda: ops.linear_chain_crf(X, floats(14, 12), [0, 0]), "a tag for each row"),
        (lambda: ops.crf_decoding(X, floats(14, 12), rk.LoDTensor([0, 0, 0], OTHER.lod)), "sequences of Label differ"),
        (lambda: ops.layer_norm(X, floats(3)), r"a number for each of the \[12\]"),
        (lambda: layers.LayerNorm([2, 3])(floats(4, 3, 2)), r"end in \[2,3\], and got float32\[4,3,2\]"),
        (lambda: layers.LayerNorm([3, 12])(X), r"rows that end in \[3,12\]"),
        (lambda: layers.LSTM(12, 2)(X.to_padded()), "with a LoD.*sequence_unpad"),
        (lambda: layers.GRU(12, 2)(rk.LoDTensor([1, 2], [[0, 2]])), "Embed ids first"),
        (lambda: ops.gather(X, [0, -1]), "index -1, at position 1.*3 rows"),
        (lambda: ops.gather(X, [0.0]), "must be integers"),
        (lambda: ops.slice(X, [0, 1], [0], [1]), "lists of one length"),
        (lambda: ops.slice(X, [1, -1], [0, 0], [1, 1]), "one axis twice"),
        (lambda: layers.Linear(5, 2)(X), "12 columns but Y has 5 rows"),
    ],
)
def test_a_mistake_is_explained(mistake, message):
    with pytest.raises(rk.RecordKitError, match=message):
        mistake()
