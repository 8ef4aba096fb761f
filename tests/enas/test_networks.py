import nnabla as nn
import nnabla.functions as F
import numpy as np
import pytest

from enas.architectures import read_architecture
from enas.config import ModelConfig, TrainConfig
from enas.data import cut_out, shifted
from enas.networks import layers as L
from enas.searching import multiply_adds
from enas.spaces import micro
from enas.spaces.micro import Micro
from enas.training import cross_entropy, make_solver
from nnabla_core import Engine, RunConfig, Scope, Step, constant
from nnabla_core.run import Plan
from tests.enas.spaces import macro_space, micro_space
from tests.support import ROOT, assert_close, fixed_draws

MODEL = ModelConfig(channels=4, stem_stride=1)
PLAN = Plan(RunConfig())
RANDOM = np.random.default_rng(0)
IMAGES, LABELS = RANDOM.standard_normal((4, 2, 7, 7)), np.array([0, 1, 2, 0])


class LikeTheSearch(L.Mode):
    norm = staticmethod(L.shared_norm)


def value(variable):
    variable.forward()
    return variable.d.copy()


@pytest.mark.parametrize("seed", range(6))
def test_the_shared_macro_network_is_the_child_that_its_input_names(seed):
    space, shared, own = macro_space(4), Scope("shared"), Scope("own")
    decisions = space.random_decisions(np.random.default_rng(seed))
    decisions[0] = seed  # so that every operation occurs
    with shared:
        together = space.shared_network(constant(IMAGES), constant(decisions), MODEL)
    with own:
        alone = space.decode(decisions).network(constant(IMAGES), MODEL, LikeTheSearch())
    rows = [d for d, count in zip(decisions, space.options) if count == 6]
    for name, variable in own.variables().items():
        weights = shared.variables()[name].d
        variable.d = (
            weights[rows[int(name[5])]].reshape(variable.shape) if "project" in name else weights
        )
    assert_close(value(together), value(alone[-1]))


@pytest.mark.parametrize("operation", range(5))
def test_a_shared_edge_is_the_operation_that_its_gates_name(operation):
    names = ["sep_conv_3x3", "sep_conv_5x5", "avg_pool_3x3", "max_pool_3x3", "skip_connect"]
    nodes = [constant(x) for x in RANDOM.standard_normal((3, 4, 4, 6, 6))]
    shared, own = Scope("shared"), Scope("own")
    with shared:
        gates = {name: constant(index == operation) for index, name in enumerate(names)}
        together = micro._any_edge(nodes, constant(2), gates)
    with own:
        alone = (
            nodes[2] * 1
            if operation == 4
            else micro._operation(names[operation], nodes[2], 1, L.shared_norm)
        )
    for name, variable in own.variables().items():
        table = name.replace("depthwise", f"depthwise{3 + 2 * operation}")
        row = 2 if "depthwise" in name else 4 + operation
        variable.d = shared.variables()[table].d[row].reshape(variable.shape)
    assert_close(value(together), value(alone))


def trained_children(space, engine_name, children):
    """The state after each child."""
    engine, decisions = Engine(engine_name), nn.Variable((len(space.options),))
    with engine.scope("shared") as scope:
        logits = L.classify(space.shared_network(constant(IMAGES), decisions, MODEL), 3)
    update = make_solver(
        scope, TrainConfig(weight_decay=0.1, schedule_steps=100), PLAN, sparse=True
    )
    loss = cross_entropy(logits, constant(LABELS))
    step = engine.compile(Step("child", {"decisions": decisions}, {}, loss, update))
    return [(step(i, decisions=child), engine.read())[1] for i, child in enumerate(children)]


@pytest.mark.parametrize(
    ("space", "children", "name", "row_of_first", "row_of_second"),
    [
        (macro_space(3), [[0, 1, 0, 2, 1, 1], [3, 4, 1, 5, 0, 1]], "layer0/project/W", 0, 3),
        (
            micro_space(1),
            [[0, 1, 0, 2, 0, 1, 3, 1], [1, 1, 1, 4, 1, 0, 0, 0]],
            "cell0/node2/edge0/first/pointwise/W",
            0,
            3,
        ),
    ],
    ids=["macro", "micro"],
)
def test_unused_weights_and_their_momentum_stay_untouched_on_both_engines(
    space, children, name, row_of_first, row_of_second
):
    runs = [trained_children(space, engine, children) for engine in ("nnabla", "xla")]
    for first, second in runs:
        for key in (f"shared/{name}", f"solver/m/shared/{name}"):
            moved = (first[key] != second[key]).any(axis=1)
            assert np.flatnonzero(moved).tolist() == [row_of_second]
        assert second[f"solver/m/shared/{name}"][row_of_first].any()
        small = [
            k for k in first if "layer0/conv_3x3" in k or "cell0/node2/edge0/first/depthwise3" in k
        ]
        assert len(small) == 2 and all((first[k] == second[k]).all() for k in small)
    for key, expected in runs[0][1].items():
        assert_close(runs[1][1][key], expected, 2e-3, key)


def test_the_darts_network_has_the_size_that_its_paper_gives():
    darts = read_architecture(ROOT / "examples" / "darts_v2.yaml")
    model = ModelConfig(channels=36, cells=20, stem_stride=1)
    with Scope("darts") as scope:
        maps = darts.network(nn.Variable((2, 3, 32, 32)), model, L.Mode())
        L.classify(maps[-1], 10)
    assert maps[-1].shape == (2, 576, 8, 8)
    assert 3.3e6 < scope.parameter_count() < 3.4e6


def test_multiply_adds_are_those_of_one_example():
    with Scope("counted"):
        maps = L.separable("layer", nn.Variable((5, 4, 8, 8)), 3, stride=2)
        logits = L.classify(maps, 10)
    assert multiply_adds(logits) == 4 * 4 * (4 * 3 * 3 + 4 * 4) + 4 * 10


def test_every_operation_of_a_cell_and_its_batch_statistics_agree_on_both_engines():
    names = ["sep_conv_3x3", "dil_conv_3x3", "skip_connect", "max_pool_3x3"]
    edges = [{"input": i % 2, "operation": name} for i, name in enumerate(names)]
    reduction = micro.Cell(nodes=[edges[:2], edges[2:]])
    normal = micro.Cell(nodes=[[edges[2], {"input": 1, "operation": "avg_pool_3x3"}]])
    results = []
    for engine_name in ("nnabla", "xla"):
        engine, architecture = Engine(engine_name), Micro(normal=normal, reduction=reduction)
        with engine.scope("net") as scope, fixed_draws():
            training, testing = (
                L.classify(architecture.network(constant(IMAGES), MODEL, mode)[-1], 3)
                for mode in (L.Mode(constant(0.3)), L.Mode())
            )
        loss = cross_entropy(training, constant(LABELS))
        engine.compile(Step("train", loss=loss, solver=make_solver(scope, TrainConfig(), PLAN)))()
        state = engine.read(scope)
        results.append({**state, **engine.compile(Step("test", outputs={"y": testing}))()})
        assert all((state[k] == v).all() for k, v in engine.read(scope).items())
    assert np.abs(results[0]["stem/bn/mean"]).max() > 1e-3
    for key, expected in results[0].items():
        assert_close(results[1][key], expected, 2e-3, key)


def test_drop_path_drops_whole_examples_and_keeps_the_mean(engine_name):
    rate = nn.Variable(())
    y = L.Mode(rate).drop_path(F.constant(1, (4000, 2, 1, 1)))
    run = Engine(engine_name).compile(Step("drop", {"rate": rate}, {"y": y}))
    assert (np.asarray(run(rate=0)["y"]) == 1).all()
    dropped = np.asarray(run(rate=0.25)["y"])[:, :, 0, 0]
    assert (dropped[:, 0] == dropped[:, 1]).all()
    assert (dropped == 0).mean() == pytest.approx(0.25, abs=0.03)
    assert dropped.max() == pytest.approx(4 / 3)


def test_cutout_blanks_one_square_and_shifts_move_whole_images():
    blank = cut_out(np.ones((200, 2, 9, 9), np.float32), 4, RANDOM) == 0
    heights, widths = blank[:, 0].any(2).sum(1), blank[:, 0].any(1).sum(1)
    assert (blank[:, 0] == blank[:, 1]).all() and (
        blank[:, 0].sum((1, 2)) == heights * widths
    ).all()
    assert set(heights) == set(widths) == {2, 3, 4}
    dot = np.zeros((200, 1, 7, 7))
    dot[:, :, 3, 3] = 1
    assert (shifted(dot, 2, RANDOM).sum((0, 1)) > 0).tolist() == np.pad(np.ones((5, 5)), 1).astype(
        bool
    ).tolist()


def test_the_cosine_restarts_with_twice_the_length():
    train = TrainConfig(learning_rate=1, final_rate=0, schedule_steps=10, warm_restarts=True)
    rates = [make_solver(Scope("s"), train, PLAN).rate_at(i) for i in (0, 5, 10, 20, 30, 50)]
    assert rates == pytest.approx([1, 0.5, 1, 0.5, 1, 0.5])


def test_the_cosine_of_a_timed_run_follows_its_plan():
    run = RunConfig(minutes=1, plan=[(1, 0, 0, 40)])
    plan = Plan(run)
    plan.follow(run.plan, 0, 0)
    solver = make_solver(Scope("s"), TrainConfig(learning_rate=1, final_rate=0), plan)
    assert [solver.rate_at(i) for i in (0, 20, 40)] == pytest.approx([1, 0.5, 0])
