"""`nnabla-lab sweep`: one training command over a grid of settings."""

from __future__ import annotations

import hashlib
import itertools
import os
import re
import shlex
import sys
import traceback
from pathlib import Path
from typing import NamedTuple

from nnabla_core import Command, Experiment, RunError, UserError, load_config, run_command
from nnabla_core.config import differences
from nnabla_core.errors import Interrupted
from nnabla_core.io.progress import say, silence
from nnabla_core.run import newest_whole, write_comparison
from nnabla_lab.packages import PACKAGES

_LONGEST_NAME = 80
_SIGNAL_STATUS = 128  # a command that a signal stopped exits with this plus the signal's number


class Trial(NamedTuple):
    """One run of a sweep."""

    folder: Path
    source: str | None
    overrides: list[str]

    @property
    def arguments(self) -> list[str]:
        """The arguments of its training command."""
        return self.overrides if self.source is None else [self.source, *self.overrides]


def sweep(package: str, command_name: str, *arguments: str) -> None:
    """Train every combination of some keys' values, one run after another.

    Commas separate a key's values, and a list goes in brackets:

        nnabla-lab sweep agents train sac/pendulum run.seed=0,1,2 'model.widths=[64,64],[256,256]'

    Each run gets a sub-folder of run.dir, by default runs/sweep, where compare.html is written at
    the end. The same command resumes the sweep, and more values add runs to it.
    With slurm=true nothing is trained: the runs are printed as a job array, for sbatch.
    """
    command = _training_command(package, command_name)
    has_source = bool(arguments) and ("=" not in arguments[0] or os.path.exists(arguments[0]))
    source = arguments[0] if has_source else None
    settings = _settings(arguments[1:] if has_source else arguments)
    folder = Path(settings.pop("run.dir", "runs/sweep")).expanduser()
    slurm = settings.pop("slurm", "false").lower()
    if slurm not in ("true", "false"):
        raise UserError(f"slurm is '{slurm}'; write slurm=true or leave it out.")

    trials = _trials(folder, source, settings)
    # Every config is checked first, so that a mistake in the last run does not wait for hours.
    waiting = [trial for trial in trials if not _is_finished(command, trial)]
    if slurm == "true":
        program = [sys.executable, "-m", PACKAGES[package].module, command_name]
        print(_slurm_script(program, trials))
        return
    failed = [trial for trial in waiting if not _train(command, trial, trials)]
    finished = [trial.folder for trial in trials if trial not in failed]
    if finished:
        write_comparison(finished, folder / "compare.html")
        say(f"{len(finished)} of {len(trials)} runs are finished. See {folder / 'compare.html'}")
    if failed:
        raise RunError(f"These runs failed: {', '.join(trial.folder.name for trial in failed)}.")


def _training_command(package: str, name: str) -> Command:
    if package not in PACKAGES:
        raise UserError(f"There is no package '{package}'. Choose {', '.join(PACKAGES)}.")
    commands = PACKAGES[package].commands
    trainers = [known for known, c in commands.items() if issubclass(c.settings, Experiment)]
    if name not in trainers:
        raise UserError(f"A sweep of {package} runs {' or '.join(trainers)}, not '{name}'.")
    return commands[name]


def _settings(arguments: tuple[str, ...]) -> dict[str, str]:
    settings = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not equals:
            raise UserError(f"Cannot read the argument '{argument}'. Write settings as key=a,b.")
        if key in settings:
            raise UserError(f"The key '{key}' appears twice. List its values once, as {key}=a,b.")
        settings[key] = text
    return settings


def _trials(folder: Path, source: str | None, settings: dict[str, str]) -> list[Trial]:
    values = {key: _alternatives(key, text) for key, text in settings.items()}
    varied = [key for key in values if len(values[key]) > 1]
    if not varied:
        raise UserError("No key has several values. Separate them by commas, as in run.seed=0,1,2.")
    trials = []
    for combination in itertools.product(*values.values()):
        chosen = dict(zip(values, combination))
        place = folder / _folder_name({key: chosen[key] for key in varied})
        overrides = [f"{key}={value}" for key, value in chosen.items()]
        trials.append(Trial(place, source, [*overrides, f"run.dir={place}"]))
    return trials


def _alternatives(key: str, text: str) -> list[str]:
    """`text`, split at the commas that are outside brackets and quotes."""
    values = [""]
    depth = 0
    for token in re.findall(r"""(?s)"[^"]*"|'[^']*'|.""", text):
        if token in ("[", "{"):
            depth += 1
        elif token in ("]", "}"):
            depth -= 1
        if token == "," and depth == 0:
            values.append("")
        else:
            values[-1] += token
    values = [value.strip() for value in values]
    if len(set(values)) < len(values):
        raise UserError(f"{key}={text} has a value twice. For one list, write {key}=[{text}].")
    return values


def _folder_name(chosen: dict[str, str]) -> str:
    """A name that reads as its settings. Where that loses characters, a hash keeps it unique."""
    exact = "_".join(f"{key}-{value}" for key, value in sorted(chosen.items()))
    readable = re.sub(r"[^\w.-]+", "-", exact).strip("-")[:_LONGEST_NAME]
    if readable == exact:
        return exact
    return f"{readable}-{hashlib.sha256(os.fsencode(exact)).hexdigest()[:6]}"


def _is_finished(command: Command, trial: Trial) -> bool:
    with silence():
        config = load_config(command.settings, trial.source, trial.overrides, command.preset)
    assert isinstance(config, Experiment)
    if config.run.minutes is not None:  # only training knows when a timed run has ended
        return False
    newest = newest_whole(config.run_folder(trial.folder), header_only=True)
    if newest is None or newest.kind != config.kind or newest.step < config.run.steps:
        return False
    changes = differences(newest.settings(type(config)), config)
    return all(change.key == "run.dir" for change in changes)


def _train(command: Command, trial: Trial, trials: list[Trial]) -> bool:
    """Whether the run finished. A failure costs only this run; a signal stops the sweep."""
    say(f"\nRun {trials.index(trial) + 1} of {len(trials)}: {trial.folder.name}")
    try:
        status = run_command("nnabla-lab sweep", command, trial.arguments)
    except Exception:  # noqa: BLE001  (the user's own code failed, and the other runs may not)
        traceback.print_exc()
        return False
    if status > _SIGNAL_STATUS:
        raise Interrupted("The same command resumes the sweep.", status - _SIGNAL_STATUS)
    return status == 0


def _slurm_script(program: list[str], trials: list[Trial]) -> str:
    lines = [
        "#!/bin/bash",
        f"#SBATCH --array=0-{len(trials) - 1}",
        "#SBATCH --signal=B:USR1@120",
        "# Each run saves two minutes before its time is up. Submit this again to resume.",
        f"cd {shlex.quote(os.getcwd())} || exit",
        'case "$SLURM_ARRAY_TASK_ID" in',
    ]
    for number, trial in enumerate(trials):
        lines.append(f"  {number}) exec {shlex.join([*program, *trial.arguments])} ;;")
    return "\n".join([*lines, "esac"])
