import numpy as np
import pytest

from nnabla_core import RunError
from tests.rl_agents.toys import settings, started, stored


@pytest.mark.parametrize("copies", [1, 3])
def test_an_episodes_last_observation_is_stored_and_no_reset_is(copies):
    with started(settings(f"env.count={copies}", hazard=0.15), 60) as task:
        rows = stored(task.replay.buffer)
    time, next_time = rows["observation"][:, 0], rows["next_observation"][:, 0]
    assert len(time) == 60 * copies
    np.testing.assert_array_equal(next_time, time + 1)
    assert rows["terminated"].any() and (next_time == 7).any()

    linked = rows["successor"] >= 0
    following = rows["observation"][rows["successor"][linked]]
    np.testing.assert_array_equal(following, rows["next_observation"][linked])
    ended = rows["terminated"] | (next_time == 7)
    np.testing.assert_array_equal(linked[:-copies], ~ended[:-copies])
    starts = rows["observation"][time == 0, 1]
    assert len(set(starts)) == len(starts)  # no two episodes share a seed


@pytest.mark.parametrize(("ends_at", "terminals"), [(None, []), (4, [3, 7, 11])])
def test_only_termination_is_terminal(ends_at, terminals):
    with started(settings(ends_at=ends_at), 15) as task:
        assert np.flatnonzero(stored(task.replay.buffer)["terminated"]).tolist() == terminals


@pytest.mark.parametrize(
    ("nan", "named"), [("observation", "observation"), ("reward", "reward"), ("huge", "reward")]
)
def test_a_nan_is_reported_with_its_step_and_never_stored(nan, named, capsys):
    with started(settings("model.normalise=true", nan=nan, nan_at=[10]), 19) as task:
        assert task.advance(19)["skipped/environment"] == 1
        rows, state = stored(task.replay.buffer), task.engine.read()
    assert f"NaN or infinite {named} at step 10 " in capsys.readouterr().err
    assert len(rows["reward"]) == 19
    assert all(np.isfinite(array).all() for array in [*rows.values(), *state.values()])
    assert rows["successor"][8] == -1 and not rows["terminated"].any()
    assert rows["observation"][9, 0] == 0


def test_a_nan_from_a_reset_is_reported_and_the_reset_repeated(capsys):
    """The first reset is the check for a shared simulator."""
    with started(settings(nan="reset", nan_at=[3]), 20) as task:
        assert (
            np.isfinite(stored(task.replay.buffer)["observation"]).all()
            and len(task.replay.buffer) == 20
        )
    assert "observation after a reset at step 7 " in capsys.readouterr().err


@pytest.mark.parametrize("nan", ["reward", "reset"])
def test_nothing_but_nans_ends_the_run(nan, capsys):
    config = settings(nan=nan, nan_at=list(range(100)))
    with pytest.raises(RunError, match="20 episodes in a row"), started(config, 30):
        pass
    assert capsys.readouterr().err.count("warning") == 10
