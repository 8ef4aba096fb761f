"""`nnabla-lab sweep`: one command over a grid of settings."""

from __future__ import annotations

import hashlib
import itertools
import json
import math
import os
import re
import shlex
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from nnabla_core import Command, Experiment, RunError, UserError, run_command
from nnabla_core.config.load import Request
from nnabla_core.config.merge import build
from nnabla_core.errors import Interrupted
from nnabla_core.io.files import write_text
from nnabla_core.io.outputs import check_output
from nnabla_core.io.progress import say
from nnabla_core.run import write_comparison
from nnabla_core.scores import ScoreConfig
from nnabla_lab.packages import PACKAGES
from nnabla_lab.sweep_folder import Note, Place, SweepFolder

MOST_RUNS = 1000
"""So that a sweep always fits a job array: Slurm's MaxArraySize is 1001 by default."""
_USUAL_FOLDER = Path("runs/sweep")
_RESULTS_FOLDER = "runs/sweep-results"
_RESULT_SUFFIXES = {"evaluate": ".json", "sample": ".png"}
_LONGEST_NAME = 80
_SIGNAL_STATUS = 128  # a command that a signal stopped exits with this plus the signal's number


class Trial(NamedTuple):
    """One run of a sweep."""

    folder: Path
    source: str | None
    settings: dict[str, str]
    """The command's keys, each with one of its values."""

    @property
    def overrides(self) -> list[str]:
        """The key=value arguments of the run's training command."""
        return [f"{key}={text}" for key, text in {**self.settings, "run.dir": self.folder}.items()]

    @property
    def arguments(self) -> list[str]:
        """All arguments of that command."""
        return self.overrides if self.source is None else [self.source, *self.overrides]


def sweep(package: str, command: str, arguments: Sequence[str]) -> None:
    """Train every combination of some keys' values, one run after another.

    Commas separate a key's values, and a list goes in brackets:

        nnabla-lab sweep agents train sac/pendulum run.seed=0,1,2 'model.widths=[64,64],[256,256]'

    Each run gets a sub-folder of run.dir, by default runs/sweep, where compare.html is written at
    the end. The same command resumes the sweep, and more values add runs to it, up to 1,000.
    With slurm=true nothing is trained: the runs are printed as a job array, for sbatch.

    An image model's evaluate and sample take one model or more. Their results and compare.html
    go to the folder `out`, by default runs/sweep-results:

        nnabla-lab sweep diffusion evaluate runs/mine steps=5,10,20 guidance=1,2
    """
    trainer = _swept_command(package, command)
    if command in _RESULT_SUFFIXES:
        _sweep_models(trainer, _RESULT_SUFFIXES[command], arguments)
        return
    has_source = bool(arguments) and ("=" not in arguments[0] or os.path.exists(arguments[0]))
    source = arguments[0] if has_source else None
    settings = _settings(arguments[1:] if has_source else arguments)
    slurm = settings.pop("slurm", "false").lower()
    if slurm not in ("true", "false"):
        raise UserError(f"slurm is '{slurm}'; write slurm=true or leave it out.")

    folder = _sweep_folder(trainer, source, settings)
    check_output(folder, is_file=False, key="run.dir")
    trials = _trials(folder, source, settings)
    places = _places(trainer, trials)
    trials = [trial._replace(folder=place.folder) for trial, place in zip(trials, places)]
    for place in places:
        place.write_note(place.note.is_finished)
    if slurm == "true":
        print(_slurm_script([sys.executable, "-m", "nnabla_lab", package, command], trials))
    else:
        _train_all(trainer, trials, places)


def _swept_command(package: str, name: str) -> Command:
    commands = PACKAGES[package].commands
    known = [
        known
        for known, command in commands.items()
        if issubclass(command.settings, (Experiment, ScoreConfig)) or known == "sample"
    ]
    if name not in known:
        raise UserError(f"A sweep of {package} runs {' or '.join(known)}, not '{name}'.")
    return commands[name]


def _sweep_models(command: Command, suffix: str, arguments: Sequence[str]) -> None:
    """Run evaluate or sample for each model and combination, and compare the results."""
    models = list(itertools.takewhile(lambda a: "=" not in a or os.path.exists(a), arguments))
    if not models:
        raise UserError(f"{command.target} is missing. Name it before the keys.")
    settings = _settings(arguments[len(models) :])
    folder = Path(settings.pop("out", _RESULTS_FOLDER)).expanduser()
    if folder.suffix.lower() in (".json", ".png", ".jpg", ".npz", ".html"):
        raise UserError(f"out={folder} must name a folder, for all the sweep's results.")
    check_output(folder, is_file=False)
    trials = []
    for trial in _trials(folder, None, settings, len(models)):
        overrides = [f"{key}={text}" for key, text in trial.settings.items()]
        Request(command.settings, None, overrides).config()  # a mistake should not wait for hours
        trials += [(trial, model, overrides) for model in models]

    results = []
    for number, (trial, model, overrides) in enumerate(trials, 1):
        say(f"\nResult {number} of {len(trials)}: {shlex.join([model, *overrides])}")
        # Only the same command replaces a result.
        whole = hashlib.sha256(ascii([os.path.realpath(model), sorted(overrides)]).encode())
        name = "result" if trial.folder == folder else trial.folder.name
        out = folder / f"{name}-{whole.hexdigest()[:8]}{suffix}"
        if _succeeds(command, [model, *overrides, f"out={out}"]):
            if suffix == ".png":  # a picture does not say how it was drawn
                out = out.with_name(f"{out.name}.json")
                write_text(out, json.dumps({"picture": out.stem, "model": model, **trial.settings}))
            results.append(out)
    if results:
        write_comparison(results, folder / "compare.html")
    if len(results) < len(trials):
        raise RunError(f"{len(trials) - len(results)} of {len(trials)} results failed.")


def _settings(arguments: Sequence[str]) -> dict[str, str]:
    settings = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not equals:
            raise UserError(f"Cannot read the argument '{argument}'. Write settings as key=a,b.")
        if key in settings:
            raise UserError(f"The key '{key}' appears twice. List its values once, as {key}=a,b.")
        settings[key] = text
    return settings


def _sweep_folder(trainer: Command, source: str | None, settings: dict[str, str]) -> Path:
    """run.dir, if the command or the user's file gives it."""
    if "run.dir" in settings:
        return Path(settings["run.dir"]).expanduser()
    first = [f"{key}={_alternatives(key, text)[0]}" for key, text in settings.items()]
    request = Request(trainer.settings, source, first, trainer.preset)
    is_given = build(trainer.settings, request.layers).was_given("run.dir")
    return request.folder if is_given else _USUAL_FOLDER


def _trials(
    folder: Path, source: str | None, settings: dict[str, str], models: int = 1
) -> list[Trial]:
    """Every combination of the values, each in the sub-folder that is named after it."""
    values = {key: _alternatives(key, text) for key, text in settings.items()}
    varied = [key for key in values if len(values[key]) > 1]
    if not varied and models == 1:
        raise UserError("No key has several values. Separate them by commas, as in run.seed=0,1,2.")
    count = models * math.prod(map(len, values.values()))
    if count > MOST_RUNS:
        sizes = " x ".join(f"{len(values[key]):,} of {key}" for key in varied)
        raise UserError(
            f"This sweep has {count:,} runs ({sizes}), and the limit is {MOST_RUNS:,}. "
            "Give fewer values at a time."
        )
    combinations = (dict(zip(values, chosen)) for chosen in itertools.product(*values.values()))
    return [
        Trial(folder / _folder_name({key: chosen[key] for key in varied}), source, chosen)
        for chosen in combinations
    ]


def _alternatives(key: str, text: str) -> list[str]:
    """`text`, split at the commas that are outside brackets and quotes."""
    if key in ("run.dir", "trust"):  # the same for all runs
        return [text]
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
    """The keys and values as a name. If that loses characters, a hash keeps it unique."""
    exact = "_".join(f"{key}-{value}" for key, value in sorted(chosen.items()))
    readable = re.sub(r"[^\w.-]+", "-", exact).strip("-")[:_LONGEST_NAME]
    if readable == exact:
        return exact
    return f"{readable}-{hashlib.sha256(os.fsencode(exact)).hexdigest()[:6]}"


def _places(trainer: Command, trials: list[Trial]) -> list[Place]:
    """Where each run goes. Every config is checked, so that a mistake does not wait for hours."""
    notes: dict[str, Note] = {}
    for trial in trials:
        config = Request(trainer.settings, trial.source, trial.overrides, trainer.preset).config()
        assert isinstance(config, Experiment)
        note = Note(config, trial.settings.keys() - {"trust"})
        if notes.setdefault(repr(note.keys), note) is not note:
            raise UserError(f"The run {trial.folder.name} has the same settings as an earlier one.")
    first = trials[0].settings
    varied = [key for key in first if any(trial.settings[key] != first[key] for trial in trials)]
    folder = SweepFolder(trials[0].folder.parent, type(note.config))
    return [folder.place(trial.folder, note, varied) for trial, note in zip(trials, notes.values())]


def _train_all(trainer: Command, trials: list[Trial], places: list[Place]) -> None:
    """Train the runs that have not finished, and compare all. A failure costs only its run."""
    finished = []
    failed = []
    try:
        for number, (trial, place) in enumerate(zip(trials, places), 1):
            heading = f"Run {number} of {len(trials)}: {trial.folder.name}"
            say(f"{heading} is finished." if place.note.is_finished else f"\n{heading}")
            if place.note.is_finished or _succeeds(trainer, trial.arguments):
                place.write_note(is_finished=True)
                finished.append(place.run_folder)
            else:
                failed.append(trial.folder.name)
    finally:
        for place in places:
            place.remove_if_unused()
    if finished:
        page = write_comparison(finished, trials[0].folder.parent / "compare.html")
        say(f"{len(finished)} of {len(trials)} runs are finished. See {page}")
    if failed:
        raise RunError(f"These runs failed: {', '.join(failed)}.")


def _succeeds(command: Command, arguments: list[str]) -> bool:
    """Whether the command finished. A signal stops the whole sweep."""
    try:
        status = run_command("nnabla-lab sweep", command, arguments)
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
        "unset SLURM_STEP_NUM_TASKS PMI_SIZE  # inherited, if this was submitted under srun",
        f"cd {shlex.quote(os.getcwd())} || exit",
        'case "$SLURM_ARRAY_TASK_ID" in',
    ]
    for number, trial in enumerate(trials):
        lines.append(f"  {number}) exec {shlex.join([*program, *trial.arguments])} ;;")
    return "\n".join([*lines, "esac"])
