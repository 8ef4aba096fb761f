import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nnabla_core import UserError
from rl_agents.replay import Replay

EVENTS = st.tuples(st.integers(0, 2), st.sampled_from([None, None, None, "terminal", "limit"]))


@given(st.lists(EVENTS, min_size=1, max_size=20), st.integers(6, 30), st.integers(1, 5))
def test_n_step_returns_match_a_list_of_episodes(events, capacity, n_step):
    """Three streams share a ring that wraps. Transition k has the observation and reward k."""
    replay, episodes, episode_of, terminals = Replay(capacity, 1, 1, 3), [[], [], []], [], set()
    for skipped, ending in events:
        for stream in range(3):
            if stream == skipped and ending == "limit":  # a dropped transition
                replay.end_episode(stream)
                episodes[stream] = []
                continue
            k, own_ending = len(episode_of), ending if stream == skipped else None
            replay.add(stream, [k], [-k], k, [k + 0.5], own_ending == "terminal")
            episodes[stream].append(k)
            episode_of.append(episodes[stream])
            if own_ending:
                terminals.add(k)
                replay.end_episode(stream)
                episodes[stream] = []

    got = replay.transitions(np.arange(len(replay)), 0.5, n_step)
    kept = got["observation"][:, 0].astype(int)
    assert sorted(kept) == list(range(len(episode_of)))[-capacity:]
    for row, k in enumerate(kept):
        window = [later for later in episode_of[k] if later >= k][:n_step]
        assert got["action"][row] == -k
        assert got["reward"][row] == sum(0.5**i * reward for i, reward in enumerate(window))
        assert got["next_observation"][row] == window[-1] + 0.5
        assert got["discount"][row] == (0 if window[-1] in terminals else 0.5 ** len(window))


def test_only_the_filled_rows_are_saved():
    replay = Replay(10**6, 2, 1)
    replay.add(0, [1, 2], [3], 4, [5, 6], False)
    assert sum(array.nbytes for array in replay.save().values()) < 100


def test_a_buffer_beyond_memory_is_refused():
    with pytest.raises(UserError, match=r"train\.buffer_size=2000000000 needs"):
        Replay(2 * 10**9, 10**6, 1)
