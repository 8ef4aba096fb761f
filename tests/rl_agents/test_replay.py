import tracemalloc

import numpy as np
import pytest
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st

from nnabla_core import Checkpoint, UserError, open_checkpoint
from rl_agents.environments.spaces import Spaces
from rl_agents.experience.buffer import ReplayBuffer
from tests.rl_agents.toys import stored

EVENTS = st.tuples(st.integers(0, 2), st.sampled_from([None, None, None, "terminal", "limit"]))


def new_buffer(capacity, size=1, streams=1, dtype=np.float32):
    return ReplayBuffer(capacity, Spaces.of(Box(0, 9, (size,), dtype), Box(-1, 1)), streams)


def seen(buffer, *values):
    return buffer.spaces.split(values)


@given(st.lists(EVENTS, min_size=1, max_size=20), st.integers(6, 30), st.integers(1, 5))
def test_n_step_returns_match_a_list_of_episodes(events, capacity, n_step):
    """Three streams share a ring that wraps. Step k has the reward k, and leads to k + 0.5."""
    replay, episodes, episode_of, terminals = (
        new_buffer(capacity, streams=3),
        [[], [], []],
        [],
        set(),
    )
    for skipped, ending in events:
        for stream in range(3):
            if stream == skipped and ending == "limit":  # a dropped transition
                replay.end_episode(stream)
                episodes[stream] = []
                continue
            k, own_ending = len(episode_of), ending if stream == skipped else None
            before = episodes[stream][-1] + 0.5 if episodes[stream] else -k
            terminated = own_ending == "terminal"
            replay.add(stream, seen(replay, before), [-k], k, seen(replay, k + 0.5), terminated)
            episodes[stream].append(k)
            episode_of.append(episodes[stream])
            if own_ending:
                terminals.add(k)
                replay.end_episode(stream)
                episodes[stream] = []

    restored = new_buffer(capacity, streams=3)
    restored.restore(replay.save())
    got = restored.transitions(np.arange(len(replay)), 0.5, n_step)
    kept = stored(replay)["reward"].astype(int)
    assert sorted(kept) == list(range(len(episode_of)))[-capacity:]
    for row, k in enumerate(kept):
        window = [later for later in episode_of[k] if later >= k][:n_step]
        earlier = [j + 0.5 for j in episode_of[k] if j < k]
        assert got.observation["observation"][row] == [-k, *earlier][-1]
        assert got.action[row] == -k
        assert got.reward[row] == sum(0.5**i * reward for i, reward in enumerate(window))
        assert got.next_observation["observation"][row] == window[-1] + 0.5
        assert got.discount[row] == (0 if window[-1] in terminals else 0.5 ** len(window))


def test_only_the_filled_rows_are_saved():
    replay = new_buffer(10**6, size=2)
    replay.add(0, seen(replay, 1, 2), [3], 4, seen(replay, 5, 6), False)
    assert sum(array.nbytes for array in replay.save().values()) < 100


def test_bytes_stay_bytes_and_each_observation_is_held_once():
    replay = new_buffer(50, size=1000, dtype=np.uint8)
    for k in range(50):
        replay.add(0, seen(replay, *[k] * 1000), [0], 0, seen(replay, *[k + 1] * 1000), False)
    assert 51_000 < sum(array.nbytes for array in replay.save().values()) < 52_000


def test_fractions_in_a_space_of_integers_are_not_rounded():
    replay, restored = new_buffer(9, dtype=np.int32), new_buffer(9, dtype=np.int32)
    replay.add(0, seen(replay, 1), [0], 0, seen(replay, 2.0), False)
    assert replay.columns["observation"].dtype == np.int32
    replay.add(0, seen(replay, 2.0), [0], 0, seen(replay, 2.5), False)
    restored.restore(replay.save())
    assert stored(restored)["next_observation"].tolist() == [[2], [2.5]]


def test_a_resume_holds_the_buffer_in_memory_once(tmp_path):
    replay = new_buffer(5000, size=1000)
    ones = {"observation": np.ones(1000, np.float32)}
    for _ in range(5000):
        replay.add(0, ones, [0], 0, ones, False)
    Checkpoint("agent", 1, "", {}, {}, replay.save()).save(tmp_path / "a.h5")
    restored = new_buffer(5000, size=1000)
    tracemalloc.start()
    restored.restore(open_checkpoint(tmp_path / "a.h5").task)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert restored.columns["observation"].all()
    assert peak < restored.columns["observation"].nbytes / 4


def test_a_buffer_beyond_memory_is_refused():
    with pytest.raises(UserError, match=r"train\.buffer_size=2000000000 needs"):
        new_buffer(2 * 10**9, size=10**6)
