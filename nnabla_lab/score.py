"""`nnabla-lab score`: the scores of `evaluate`, for any two sets of pictures."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Optional

import numpy as np

from nnabla_core import Command, DataConfig, Engine, UserError, open_checkpoint, run_command
from nnabla_core.cli import exit_status
from nnabla_core.config import SampleCount
from nnabla_core.data import open_data, random_stream
from nnabla_core.data.images import first_size
from nnabla_core.io import check_output, say
from nnabla_core.io.outputs import holds_run
from nnabla_core.scores import ScoreConfig, Scorer, publish
from nnabla_core.scores.scorer import training_images
from nnabla_lab.packages import PACKAGES

SUMMARY = "Score generated pictures against real ones."
_HELP = f"""{SUMMARY}
Each set is a folder, an archive or a data file such as .npz. As GENERATED, a run is sampled, and
takes the keys of its `evaluate`. As REAL, a run stands for its training pictures.
The `data` keys read REAL. data.size is by default that of the first generated picture."""
_PACKAGE_OF_KIND = {"stylegan2": "gan", "diffusion": "diffusion"}
_KEYS_OF_BOTH = ("size", "channels", "fit", "skip_unreadable")


class SetsConfig(ScoreConfig):
    """The keys of the score command."""

    count: Optional[SampleCount] = None  # type: ignore[assignment]
    """Generated images, and real ones, as in evaluate. By default all of both, with no floor."""
    data: DataConfig = DataConfig(channels=3)  # type: ignore[assignment]


def score(arguments: Sequence[str]) -> int:
    """Run `nnabla-lab score` with these arguments, and return the exit status."""
    sets = [name for name in arguments[:2] if Path(name).expanduser().exists()]
    keys = arguments[len(sets) :]
    program = "nnabla-lab score GENERATED"
    if len(sets) < 2 and {"-h", "--help"} & set(keys):
        return run_command(program, Command(print, SetsConfig, _HELP, target="REAL"), ["--help"])
    chosen: list[Command] = []
    status = exit_status(lambda: chosen.append(_command(arguments, len(sets))))
    if status:
        return status
    generated, real = sets
    if chosen[0].target == "REAL":
        return run_command(program, chosen[0], [real, *keys])
    return run_command(program, chosen[0], [generated, f"data.path={real}", *keys])


def _command(arguments: Sequence[str], existing: int) -> Command:
    """The command that scores GENERATED: for a run, that is its own evaluate."""
    if existing < 2:
        missing = [name for name in arguments[:2] if not Path(name).expanduser().exists()]
        problem = f"{missing[0]} does not exist." if missing else "A set of pictures is missing."
        raise UserError(f"{problem} Usage: nnabla-lab score GENERATED REAL [key=value ...]")
    if any(argument.startswith("data.path=") for argument in arguments):
        raise UserError("REAL names the real pictures. Leave out data.path.")
    generated = Path(arguments[0]).expanduser()
    if not holds_run(generated):
        return Command(partial(_score_files, generated), SetsConfig, _HELP, target="REAL")
    kind = open_checkpoint(generated, header_only=True).kind
    if kind not in _PACKAGE_OF_KIND:
        raise UserError(f"{generated} holds a {kind} run, which generates no pictures.")
    return PACKAGES[_PACKAGE_OF_KIND[kind]].commands["evaluate"]


def _score_files(generated_path: Path, real_name: str, config: SetsConfig) -> None:
    real_data, generated_data = _readings(generated_path, Path(real_name).expanduser(), config.data)
    generated = open_data(generated_data)
    real = open_data(real_data)
    count = config.count or len(generated)
    if count > len(generated):
        raise UserError(f"count={count}, but {generated_path} has {len(generated):,} pictures.")
    engine = Engine(config.engine, config.device)
    say(f"Engine: {engine.description}.")
    features = (config.features, config.feature_size)
    scorer = Scorer(real, *features, count, config.seed, engine, all_real=config.count is None)
    if config.out is not None:
        check_output(config.out)
    # At random, since the first pictures of a folder may all be of one class.
    chosen = random_stream(config.seed, "generated images").permutation(len(generated))[:count]
    record = scorer.record(generated[index][None] for index in np.sort(chosen))
    source = {"model": str(generated_data.path), "checkpoint": None, "step": None}
    publish({**record, **source, "generated_data": generated.fingerprint}, config.out)


def _readings(generated: Path, real: Path, keys: DataConfig) -> tuple[DataConfig, DataConfig]:
    """How the real and the generated pictures are read, to one size and number of channels."""
    if holds_run(real):
        say(f"The real pictures are those that {real} was trained on.")
        given = {key: value for key, value in keys if keys.was_given(key)}
        real_data = training_images(real).changed(given)
    else:
        real_data = keys.changed({"path": real})
    real_data = real_data.changed({"channels": real_data.channels or 3})
    shared = {key: getattr(real_data, key) for key in _KEYS_OF_BOTH}
    everything = {"path": generated, "split": "all", "labels": "none"}
    generated_data = DataConfig().changed({**shared, **everything})
    size = {} if keys.was_given("size") else {"size": first_size(generated_data)}
    return real_data.changed(size), generated_data.changed(size)
