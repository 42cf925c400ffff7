import numpy as np
import pytest

import recordkit as rk
from recordkit import ops, optim
from recordkit import runtime as rt
from tests.needs import need_module

TABLE, WEIGHT, IDS = np.arange(10.0).reshape(5, 2) / 5, np.array([[1.0], [-2.0]]), np.array([3, 1, 3, 3])


def trained(optimizer, way, is_sparse, steps=3):
    table, weight = rt.parameter("table", TABLE), rt.parameter("weight", WEIGHT)

    def step(graph):
        loss = ops.mean((ops.lookup_table(table, IDS, is_sparse) @ weight) ** 2)
        optimizer.apply_gradients(graph.backward(loss)) if "apply" in way else optimizer.minimize(loss)

    with rt.scope_guard(rt.Scope()):
        with rt.Tape() if "tape" in way else rt.Program() as graph:
            for _ in range(steps if "tape" in way else 1):
                step(graph)
        for _ in range(0 if "tape" in way else steps):
            rt.Executor().run(graph)
        return table.data, weight.data


@pytest.mark.parametrize("way", ["tape", "program", "tape apply", "program apply"])
@pytest.mark.parametrize(("decay", "clip"), [(0.1, None), (0, 0.5), (0.1, 0.5), (0.1, 1e3)])
@pytest.mark.parametrize("name", ["SGD", "Momentum", "Adagrad", "Adam"])
def test_the_steps_are_pytorchs(name, decay, clip, way):
    torch = need_module("torch")
    table, weight = (torch.tensor(it, requires_grad=True) for it in (TABLE, WEIGHT))
    options = {"momentum": 0.9} if name == "Momentum" else {}
    peer = getattr(torch.optim, name.replace("Momentum", "SGD"))([table, weight], 0.1, weight_decay=decay, **options)
    for _ in range(3):
        peer.zero_grad()
        (table[IDS] @ weight).square().mean().backward()
        torch.nn.utils.clip_grad_norm_([table, weight], clip or np.inf)
        peer.step()
    ours = trained(getattr(optim, name)(0.1, weight_decay=decay, clip_norm=clip), way, is_sparse=False)
    for got, want in zip(ours, (table, weight), strict=True):
        np.testing.assert_allclose(got, want.detach(), atol=1e-4)


@pytest.mark.parametrize("way", ["tape", "program", "tape apply", "program apply"])
def test_a_sparse_gradient_decays_only_its_rows_and_each_once(way):
    sparse, dense = (trained(optim.SGD(0.1, weight_decay=0.3, clip_norm=0.5), way, it, 1) for it in (True, False))
    np.testing.assert_allclose(sparse[0][[1, 3]], dense[0][[1, 3]])
    np.testing.assert_allclose(sparse[1], dense[1])
    assert (sparse[0][::2] == TABLE[::2]).all() and (dense[0][2] < TABLE[2]).all()


def test_huge_and_zero_gradients_are_clipped_and_nan_changes_nothing():
    a, b = (rt.parameter(name, np.float32([0])) for name in "ab")
    sgd = optim.SGD(1, clip_norm=5)
    sgd.apply_gradients([(a, np.float32([3e30])), (b, np.float32([-4e30]))])
    sgd.apply_gradients([(a, np.float32([0]))])
    with pytest.raises(rk.RecordKitError, match="norm of the gradients is nan"):
        sgd.apply_gradients([(a, np.float32([1])), (b, np.float32([np.nan]))])
    assert (float(a), float(b)) == pytest.approx((-3, 4))


@pytest.mark.parametrize("options", [{"clip_norm": 0}, {"clip_norm": "1"}, {"weight_decay": -1}, {"clip_norm": np.nan}])
def test_a_bad_setting_is_refused(options):
    with pytest.raises(rk.RecordKitError, match=next(iter(options))):
        optim.Adam(**options)
