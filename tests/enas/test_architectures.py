import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from enas.architectures import read_architecture, write_architecture
from enas.comparison import verdict
from enas.drawing import picture_of
from nnabla_core import UserError
from tests.enas.spaces import macro_space, micro_space
from tests.support import ROOT

SEEDED = settings(max_examples=60, derandomize=True, deadline=None, database=None)
SPACES = st.builds(macro_space, st.integers(1, 8)) | st.builds(micro_space, st.integers(1, 6))
EDGE = "{input: 0, operation: skip_connect}"


def micro(cell):
    return f"space: micro\nreduction: {{nodes: [[{EDGE}, {EDGE}]]}}\nnormal: {cell}"


@SEEDED
@given(SPACES, st.integers(0, 1000))
def test_a_file_reads_back_as_it_was_written(tmp_path_factory, space, seed):
    architecture = space.decode(space.random_decisions(np.random.default_rng(seed)))
    path = tmp_path_factory.getbasetemp() / "round-trip.yaml"
    write_architecture(architecture, path)
    assert read_architecture(path) == architecture


@SEEDED
@given(st.integers(0, 800), st.integers(0, 30), st.text("01279-:[]{}, \nxe_&*", max_size=4))
def test_a_mangled_file_is_valid_or_gets_a_message(tmp_path_factory, start, length, inserted):
    text = (ROOT / "examples" / "darts_v2.yaml").read_text().partition("space")[2]
    path = tmp_path_factory.getbasetemp() / "mangled.yaml"
    path.write_text(f"space{text[:start]}{inserted}{text[start + length :]}")
    try:
        architecture = read_architecture(path)
    except UserError as error:
        assert "mangled.yaml" in str(error)
    else:
        for cell in (architecture.normal, architecture.reduction):
            assert all(e.input < n for n, edges in enumerate(cell.nodes, 2) for e in edges)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "space: macro"),
        ("space: this:Space", "trust=this"),
        ("a: &a [x, x]\nb: &b [" + "*a," * 99 + "]\nc: [" + "*b," * 99 + "]", "expands to"),
        ("space: nano", "nano.*macro, micro"),
        ("space: macro", "'layers' is required"),
        ("space: macro\nlayers: []", "at least 1"),
        ("space: macro\nlayers: [{operation: conv_9x9}]", "layers.0.operation.*conv_3x3"),
        ("space: macro\nlayers: [{operation: conv_3x3, skip: [0]}]", "layers.0.skip"),
        ("space: macro\nlayers: [{operation: conv_3x3, skips: [0]}]", "skips of layer 0"),
        (micro(f"{{nodes: [[{EDGE}]]}}"), "normal.nodes.0"),
        (micro(f"{{nodes: [[{EDGE}, {EDGE.replace('0', '2')}]]}}"), "inputs of node 2"),
        (micro(f"{{nodes: [[{EDGE}, {EDGE.replace('0', 'true')}]]}}"), "integer"),
        (micro(f"{{nodes: [[{EDGE}, {EDGE}]], concat: [3]}}"), "concat"),
    ],
)
def test_a_malformed_file_gets_a_message_that_names_the_fault(tmp_path, text, complaint):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(UserError, match=f"(?s)bad.yaml.*{complaint}"):
        read_architecture(tmp_path / "bad.yaml")


@pytest.mark.parametrize("space", [macro_space(5), micro_space(4)])
def test_other_architectures_give_other_pictures(space):
    random = np.random.default_rng(0)
    first, second = (
        picture_of(space.decode(space.random_decisions(random)).draw) for _ in range(2)
    )
    assert first.dtype == np.uint8 and first.shape == second.shape and (first != second).any()


def test_the_verdict_claims_no_more_than_the_baseline_shows():
    assert "baseline.count" in verdict(0.9, [], 0.003)
    assert "too few" in verdict(0.99, [0.5], 0.003)
    # The mean is 0.90 and the deviation 0.01, so the margin is 2.92 * 0.01 * sqrt(4 / 3) = 0.0337.
    assert "not shown" in verdict(0.933, [0.89, 0.90, 0.91], 0.003)
    assert "better than chance" in verdict(0.934, [0.89, 0.90, 0.91], 0.003)
    assert "worse than chance" in verdict(0.866, [0.89, 0.90, 0.91], 0.003)
    assert "not shown" in verdict(0.91, [0.9, 0.9], 0.003)
