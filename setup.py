from pathlib import Path

from setuptools import find_packages, setup

PRESETS = "nnabla_core.config.presets"
PARQUET = ["pyarrow>=15"]
HEIC = ["pillow-heif>=1.0"]
ONNX = ["onnx>=1.16", "onnxruntime>=1.18"]
MINARI = ["minari[hdf5]"]
MUJOCO = ["gymnasium[mujoco]"]
VIDEO = ["imageio-ffmpeg>=0.5"]

setup(
    name="nnabla-lab",
    version="0.2.0",
    description="GANs, diffusion, agents and ENAS as nnabla graphs, run by nnabla or by XLA",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    license_files=["LICENSE", "nnabla_core/data/bundled/LICENSE"],
    python_requires=">=3.9,<3.11",
    packages=[*find_packages(exclude=["tests*", "benchmarks*", "examples*"]), PRESETS],
    package_dir={PRESETS: "configs"},
    package_data={
        PRESETS: ["*.yaml", "*/*.yaml"],
        "nnabla_core.data": ["bundled/*"],
        "nnabla_core.run.pages": ["templates/*"],
    },
    entry_points={"console_scripts": ["nnabla-lab = nnabla_lab.main:main"]},
    install_requires=[
        "nnabla>=1.38,<1.40",
        "jax>=0.4.30,<=0.6.2",
        "numpy>=1.26,<2",
        "scipy>=1.11",
        "filelock>=3.12",
        "flatbuffers>=23",  # jax.export needs it, and JAX does not say so
        "absl-py>=2",  # likewise, in JAX 0.4
        "gymnasium[classic-control]>=1.1",
        "h5py>=3.10",
        "huggingface_hub>=0.25",
        "imagecodecs>=2024.1.1",  # tifffile needs it for LZW and JPEG
        "jinja2>=3.1",
        "matplotlib>=3.8",
        "numba>=0.60",
        "pillow>=11.3",  # the first whose wheels read AVIF
        "pydantic>=2.7",
        "PyYAML>=6",
        "safetensors>=0.4",
        "tensorboardX>=2.6",
        "tifffile>=2024.8",
        "tokenizers>=0.19",
        "tqdm>=4.66",
    ],
    extras_require={
        "cuda": ["nnabla-ext-cuda120"],
        "xla-cuda": ["jax[cuda12]"],
        "minari": MINARI,
        "mujoco": MUJOCO,
        "parquet": PARQUET,
        "heic": HEIC,
        "onnx": ONNX,
        "video": VIDEO,
        "dev": [
            *PARQUET,
            *HEIC,
            *ONNX,
            *VIDEO,
            *MINARI,
            *MUJOCO,
            "hypothesis",
            "ipykernel",
            "mypy",
            "nbclient",
            "nbformat",
            "pytest",
            "pytest-xdist",
            "ruff",
            "types-PyYAML",
            "types-tqdm",
        ],
    },
)
