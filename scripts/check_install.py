"""Install from a wheel, an sdist and a git URL, and run the commands outside the checkout.

python scripts/check_install.py [PYTHON ...]     By default this Python. It checks the last commit.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TRAININGS = {  # by the run's folder
    "gan": "nnabla-lab gan train stylegan2/tiny",
    "agent": "nnabla-lab agents train sac/tiny",
    "diffusion": "nnabla-lab diffusion train diffusion/tiny",
    "search": "nnabla-lab enas search enas/tiny",
    "retrained": "python -m enas retrain enas/tiny architecture=search",
}
EXPECTED_OUTPUTS = {  # a command, and something that it must print
    "nnabla-lab presets": "stylegan2/tiny",
    "nnabla-lab doctor": "nnabla",
    "nnabla-lab info gan": "Checkpoints",
    "nnabla-lab compare gan diffusion out=both.html": "both.html",
    "nnabla-lab sweep agents train sac/tiny run.seed=1,2 slurm=true": "--array",
    "python -m nnabla_gan sample gan count=4 out=gan.png": "gan.png",
    "python -m diffusion sample diffusion count=4 out=diffusion.png": "diffusion.png",
    "python -m rl_agents --help": "evaluate",
}


def run(*command: object, cwd: Path) -> str:
    """What a command prints. If it fails, the check ends."""
    words = [str(word) for word in command]
    result = subprocess.run(words, cwd=cwd, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{' '.join(words)} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def check_commands(programs: Path, folder: Path) -> None:
    """Train each tiny preset in an empty folder, and use the runs."""

    def installed(command: str) -> str:
        program, *arguments = command.split()
        return run(programs / program, *arguments, cwd=folder)

    folder.mkdir()
    for name, command in TRAININGS.items():
        installed(f"{command} run.dir={name}")
        if not (folder / name / "report.html").is_file():
            sys.exit(f"{command} wrote no report.")
    for command, expected in EXPECTED_OUTPUTS.items():
        output = installed(command)
        if expected not in output:
            sys.exit(f"{command} did not print '{expected}':\n{output}")


def check_interpreter(interpreter: str, place: Path) -> None:
    """Install in each of the three ways, into one new virtual environment."""
    programs = place / "venv" / "bin"
    pip = (programs / "python", "-m", "pip")
    run(interpreter, "-m", "venv", "venv", cwd=place)
    run("git", "clone", ROOT, "source", cwd=place)
    run(*pip, "install", "build", cwd=place)
    run(programs / "python", "-m", "build", "--outdir", "dist", "source", cwd=place)
    sources = {
        "wheel": next(place.glob("dist/*.whl")),
        "sdist": next(place.glob("dist/*.tar.gz")),
        "git": f"git+{ROOT.as_uri()}",
    }
    for kind, source in sources.items():
        run(*pip, "install", "--constraint", ROOT / "constraints.txt", source, cwd=place)
        check_commands(programs, place / kind)
        run(*pip, "uninstall", "--yes", "nnabla-lab", cwd=place)
        print(f"{interpreter}, {kind}: every command ran.", flush=True)


if __name__ == "__main__":
    os.environ.pop("PYTHONPATH", None)
    for given in sys.argv[1:] or [sys.executable]:
        with tempfile.TemporaryDirectory() as scratch:
            check_interpreter(os.path.abspath(given) if os.sep in given else given, Path(scratch))
