"""Install CPython from conda-forge into a folder. This needs only pip, and no root.

python3 scripts/get_python.py VERSION FOLDER
"""

from __future__ import annotations

import asyncio
import subprocess
import sys
import tempfile
from pathlib import Path

CONSTRAINTS = Path(__file__).resolve().parents[1] / "constraints.txt"


def get_installer(folder: Path) -> None:
    """Make py-rattler, a conda client, importable from `folder`."""
    options = ["--quiet", "--constraint", str(CONSTRAINTS), "--target", str(folder)]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, "py-rattler"], check=True)
    sys.path.insert(0, str(folder))


async def install_python(version: str, folder: Path, downloads: Path) -> None:
    """Install the newest CPython of this minor version, with the libraries that it needs."""
    import rattler

    packages = await rattler.solve(
        ["conda-forge"],
        [f"python {version}.* *_cpython"],
        gateway=rattler.Gateway(cache_dir=downloads),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(packages, folder, cache_dir=downloads)


def main(version: str, destination: str) -> None:
    """Work beside the destination, so that nothing is left outside the checkout."""
    folder = Path(destination).resolve()
    with tempfile.TemporaryDirectory(prefix=f"{folder.name}-", dir=folder.parent) as scratch:
        work = Path(scratch)
        try:
            get_installer(work / "installer")
            asyncio.run(install_python(version, folder, work / "downloads"))
        except Exception as error:  # noqa: BLE001  (rattler's errors share no narrower base)
            sys.exit(f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
