"""Install from a wheel, an sdist and a git URL, and run each tiny preset outside the checkout.

python scripts/check_install.py [PYTHON ...]     By default this Python. It checks the last commit.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PRESETS = (
    "nnabla_gan train stylegan2/tiny",
    "rl_agents train sac/tiny",
    "diffusion train diffusion/tiny",
    "enas search enas/tiny",
    "enas retrain enas/tiny",
)


def run(*command: object, cwd: Path) -> None:
    result = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{result.stdout}{result.stderr}")


def check(interpreter: str, place: Path) -> None:
    python, constraints = place / "venv" / "bin" / "python", ROOT / "constraints.txt"
    run(interpreter, "-m", "venv", "venv", cwd=place)
    run("git", "clone", ROOT, "source", cwd=place)
    run(python, "-m", "pip", "install", "build", cwd=place)
    run(python, "-m", "build", "--outdir", "dist", "source", cwd=place)
    (wheel,), (sdist,) = place.glob("dist/*.whl"), place.glob("dist/*.tar.gz")
    for kind, source in {"wheel": wheel, "sdist": sdist, "git": f"git+{ROOT.as_uri()}"}.items():
        run(python, "-m", "pip", "install", "--constraint", constraints, source, cwd=place)
        (empty := place / kind).mkdir()
        for preset in PRESETS:
            run(python, "-m", *preset.split(), cwd=empty)
        if len(reports := list(empty.rglob("report.html"))) != len(PRESETS):
            sys.exit(f"Expected {len(PRESETS)} reports, and found {reports}.")
        run(python, "-m", "pip", "uninstall", "--yes", "nnabla-lab", cwd=place)
        print(f"{interpreter}, {kind}: every tiny preset ran.", flush=True)


if __name__ == "__main__":
    os.environ.pop("PYTHONPATH", None)
    for given in sys.argv[1:] or [sys.executable]:
        with tempfile.TemporaryDirectory() as scratch:
            check(os.path.abspath(given) if os.sep in given else given, Path(scratch))
