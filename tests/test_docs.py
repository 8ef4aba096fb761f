"""The manual's commands and snippets run, its links lead somewhere, and its pages are current."""

import json
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from nnabla_core import open_images
from nnabla_core.config.listing import keys_of
from nnabla_gan.commands.direction import AttributeClassifier
from nnabla_lab.main import main
from nnabla_lab.packages import PACKAGES
from scripts import write_api_docs, write_config_docs
from tests.nnabla_core.scores.seeded import write_vgg
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SMALL_MODEL = ROOT / "tests" / "diffusion" / "recorded" / "small"
EXAMPLES = {
    "train_stylegan2": "nnabla-lab gan train",
    "train_sac": "nnabla-lab agents train",
    "sample_diffusion": "nnabla-lab diffusion sample",
}

# Appended to a documented command, wherever it has the key.
TINY = {
    "every command": "run.engine=nnabla engine=nnabla run.steps=2 train.batch_size=4 count=6 "
    "data.size=8 data.limit=40 eval.grid=4 features=vgg perceptual=vgg feature_size=32",
    "gan": "model.latent_size=8 model.channel_max=4 eval.samples=8 paths=4 steps=2 frames=2 "
    "classifier_steps=2 model.generator_widths=null model.discriminator_widths=null",
    "agents": "model.widths=8 train.random_steps=1 env.time_limit=5 eval.episodes=1 episodes=1",
    "diffusion": "eval.samples=4 eval.likelihood=0 eval.steps=2 steps=3",
    "enas": "model.channels=2 eval.candidates=1 controller.width=4",
}


def commands_in(page):
    """The arguments of each command in the page's code blocks, other than patterns and `text`."""
    blocks = [block for block in page.read_text().split("```")[1::2] if block[:4] != "text"]
    lines = "".join(blocks).splitlines()
    for script, command in EXAMPLES.items():
        lines = [line.replace(f"python examples/{script}.py", command) for line in lines]
    runs = [line for line in lines if line.startswith("nnabla-lab ") and " [" not in line]
    return [shlex.split(line.partition(" > ")[0], comments=True)[1:] for line in runs]


def snippets_in(page):
    """(a file's name or "", the code) for each Python block. A first line `# x.py` names a file."""
    blocks = re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text())
    return [("".join(re.findall(r"\A# (\w+\.py)\n", code)), code) for code in blocks]


def tiny_keys(package, name="", *arguments):
    if package not in PACKAGES:
        return ["run.engine=nnabla", "run.steps=2"] if package == "sweep" else []
    known = {key.name for key in keys_of(PACKAGES[package].commands[name].settings)}
    if name == "export" and "whole=true" not in arguments:
        known -= {"steps"}
    tiny = f"{TINY['every command']} {TINY[package]}".split()
    resumes = name == "train" and not any(argument.startswith("data.") for argument in arguments)
    resumes = resumes and any(Path(a.removeprefix("run.dir=")).is_dir() for a in arguments)
    if any(argument.endswith("diffusion/distil") for argument in arguments):
        known -= {"steps", "eval.steps"}
    has_design = resumes or "diffusion/distil" in arguments
    if has_design or any(a.endswith("/tiny") or "=my_network:" in a for a in arguments):
        tiny = [key for key in tiny if key.startswith(("run.", "eval."))]
    elif {"diffusion/auto", "diffusion/latent", "diffusion/one-step"} & set(arguments):
        tiny += ["model.width=8", "latent.codes=4", "latent.widths=4", "latent.perceptual=vgg"]
    elif "stylegan2/auto" in arguments:
        return [*(k for k in tiny if k.split("=")[0] in known), "regularisers.moments.features=vgg"]
    elif any("points" in argument for argument in arguments):
        known -= {"data.size", "data.limit"}
        tiny.append("model.widths=8")
    elif "diffusion/finetune" in arguments:
        tiny.append("model.pretrained=google/ddpm-cifar10-32")
    elif "google/ddpm-cifar10-32" in arguments and any(a.startswith("image=") for a in arguments):
        tiny.append("label=0")  # the stand-in for the pretrained model is conditional
    elif package == "diffusion":
        tiny += ["model.widths=8", "model.groups=2", "model.attention=[]"]
    elif "td3/halfcheetah" in arguments or "sac/halfcheetah" in arguments:
        tiny.append("env.id=Pendulum-v1")
    elif package == "enas":
        tiny.append("data.limit=100")
        if name == "search" and not any(a.startswith("model.space=") for a in arguments):
            is_micro = any("micro" in argument for argument in arguments)
            tiny.append("model.space.nodes=1" if is_micro else "model.space.layers=2")
    elif any(argument.startswith("projection=") for argument in arguments):
        known -= {"count"}
    return [key for key in tiny if key.split("=")[0] in known]


def run(*arguments):
    arguments = [*arguments, *tiny_keys(*arguments)]
    assert main(arguments) == 0, arguments


@pytest.fixture
def home(tmp_path, monkeypatch):
    """What the manual supposes that its reader has."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(sys, "argv", ["python"])
    images = open_images(size=8, channels=3)
    for index in range(9):
        (folder := tmp_path / "pictures" / str(index % 3)).mkdir(parents=True, exist_ok=True)
        tinted = images[index].transpose(1, 2, 0) // [1, 2, 3]
        Image.fromarray(tinted.astype("uint8")).save(folder / f"{index}.png")
    shutil.copytree("pictures", "photos")
    shutil.copytree(shutil.copytree("pictures/0", "shapes"), "outlines")
    for name in ("shapes", "outlines"):
        Path(name, "0.png").rename(Path(name, "001.png"))
    rows = ["file_name,size,x,text", "001.png,3,0,left", "3.png,4,1,right", "6.png,6,1,a square"]
    Path("shapes/metadata.csv").write_text("\n".join(rows))
    shutil.copytree(SMALL_MODEL.with_name("bert"), "sentence-transformers/all-MiniLM-L6-v2")
    Image.open("pictures/0/0.png").convert("L").save("grey.jpg")
    for folder in ("examples", "configs"):
        shutil.copytree(ROOT / folder, folder)
    design = shutil.copytree(SMALL_MODEL, tmp_path / "google/ddpm-cifar10-32") / "unet/config.json"
    design.write_text(json.dumps({**json.loads(design.read_text()), "sample_size": 8}))
    # After two steps a generator makes nothing that a classifier could be sure of.
    monkeypatch.setattr(
        AttributeClassifier, "probabilities", lambda _, x: np.eye(2)[np.arange(len(x)) % 2]
    )
    (tmp_path / "vgg").mkdir()
    write_vgg(tmp_path / "vgg")
    (tmp_path / "my_robot.py").write_text(
        "import gymnasium\nfrom rl_agents.environments.synthetic import Synthetic\n"
        "gymnasium.register('Robot-v0', lambda mass: Synthetic(), max_episode_steps=5)"
    )


@pytest.mark.parametrize(
    "page", [page for page in PAGES if commands_in(page) or snippets_in(page)], ids=lambda p: p.stem
)
def test_the_documented_commands_and_snippets_run(page, home):
    words = {word for command in commands_in(page) for word in command}
    if words & {"RUN", "FOLDER"}:
        run("gan", "train", "run.dir=RUN")
        run("gan", "export", "RUN", "out=FOLDER/generator.h5")
    if "MODEL" in words:
        run("diffusion", "train", "run.dir=MODEL")
    for name, code in snippets_in(page):
        if name:
            Path(name).write_text(code)
    for command in commands_in(page):
        run(*command)
    Path("snippets.py").write_text("\n".join(code for name, code in snippets_in(page) if not name))
    sys.argv = ["snippets.py"]
    runpy.run_path("snippets.py")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = "".join(page.read_text().split("```")[::2])
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_command_has_one_spelling_and_the_others_are_named_once(page):
    modules = ["nnabla_lab", *(package.module for package in PACKAGES.values())]
    others = re.findall(rf"-m\s+({'|'.join(modules)})\b(?!\.\w)", page.read_text())
    assert others == (modules if page.name == "command.md" else [])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_no_page_names_a_commit(page):
    words = re.findall(r"(?<![\w.@-])[0-9a-f]{7,40}\b", page.read_text())
    assert [word for word in words if re.search("[a-f]", word) and re.search(r"\d", word)] == []


@pytest.mark.parametrize("script", [write_api_docs, write_config_docs])
def test_a_generated_page_is_current(script):
    assert script.PAGE.read_text(encoding="utf-8") == script.page(), "make docs"


def test_every_key_has_a_meaning():
    commands = [command for package in PACKAGES.values() for command in package.commands.values()]
    assert [k.name for c in commands for k in keys_of(c.settings) if not k.meaning] == []
