"""Steps per second of the whole training loop, acting included, beside SB3 and SBX.

    python benchmarks/agents.py --peers PEERS/bin/python

PEERS is an environment with stable-baselines3, sbx-rl and gymnasium[mujoco]. Everyone gets 256-256
networks, batch 256, the same updates per step and all the cores. Start-up, compilation and
evaluation are not timed. The contenders take turns, because a machine's speed drifts.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

WARM_UP, UNTIMED = 100, 150


def time_ours(options: argparse.Namespace) -> float:
    """Through the train command itself, by the clock in its metrics.jsonl."""
    total = UNTIMED + options.steps
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "algorithm": options.algorithm,
            "env.id": options.env,
            "train.warm_up": WARM_UP,
            "train.updates": options.updates,
            "eval.max_steps": 1,
            "run.dir": folder,
            "run.engine": options.engine,
            "run.device": "cpu",
            "run.log_every": UNTIMED,
            # The last step evaluates and saves, so it lies beyond the timed ones.
            **dict.fromkeys(["run.steps", "run.eval_every", "run.checkpoint_every"], total + 1),
        }
        overrides = [f"{key}={value}" for key, value in settings.items()]
        _run(sys.executable, "-m", "rl_agents", "train", "sac/bench", *overrides)
        first, *_, last, _ = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
    return (last["step"] - first["step"]) / (last["seconds"] - first["seconds"])


def time_peer(options: argparse.Namespace, peer: str) -> float:
    script = Path(__file__).with_name("agents_peers.py")
    workload = options.algorithm, options.env, WARM_UP, UNTIMED, options.steps, options.updates
    return float(_run(options.peers, script, peer, *workload).splitlines()[-1])


def _run(*command: object) -> str:
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{result.stderr}")
    return result.stdout


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--peers", help="the Python that has the peers; without it, none is timed")
    parser.add_argument("--algorithm", default="sac", choices=["sac", "td3", "ddpg"])
    parser.add_argument("--env", default="HalfCheetah-v5")
    parser.add_argument("--engine", default="xla", choices=["xla", "nnabla"])
    parser.add_argument("--updates", type=int, default=1, help="updates for each step")
    parser.add_argument("--steps", type=int, default=600, help=f"a multiple of {UNTIMED}")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if options.steps < 1 or options.steps % UNTIMED:
        parser.error(f"--steps must be a positive multiple of {UNTIMED}")

    ours = f"rl_agents ({options.engine})"
    timers = {ours: partial(time_ours, options)}
    if options.peers:
        timers.update({peer.upper(): partial(time_peer, options, peer) for peer in ("sb3", "sbx")})
    speeds: dict[str, list[float]] = {name: [] for name in timers}
    for number in range(1, options.rounds + 1):
        for name, timer in timers.items():
            speeds[name].append(timer())
            print(f"round {number}: {name} {speeds[name][-1]:.1f}", file=sys.stderr, flush=True)
    print(f"{options.algorithm} on {options.env}: median steps per second (each round)")
    for name, rounds in speeds.items():
        median, each = statistics.median(rounds), ", ".join(f"{speed:.1f}" for speed in rounds)
        ratio = f"  ours is {statistics.median(speeds[ours]) / median:.2f}x" if name != ours else ""
        print(f"{name:20}{median:7.1f}  ({each}){ratio}")


if __name__ == "__main__":
    main()
