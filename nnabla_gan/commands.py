"""The commands of `python -m nnabla_gan`."""

from functools import partial

from nnabla_core import Command
from nnabla_gan.config import GanConfig
from nnabla_gan.tools.direction import DirectionConfig, direction
from nnabla_gan.tools.edit import EditConfig, edit
from nnabla_gan.tools.evaluate import EvaluateConfig, evaluate
from nnabla_gan.tools.export import ExportConfig, export
from nnabla_gan.tools.importing import ImportConfig, import_weights
from nnabla_gan.tools.interpolate import InterpolateConfig, interpolate
from nnabla_gan.tools.mix import MixConfig, mix
from nnabla_gan.tools.project import ProjectConfig, project
from nnabla_gan.tools.sample import SampleConfig, sample
from nnabla_gan.training import train

_on_run = partial(Command, target="RUN")

COMMANDS = {
    "train": Command(train, GanConfig, "Train StyleGAN2, or resume.", preset="stylegan2/fashion"),
    "sample": _on_run(sample, SampleConfig, "Generate images."),
    "mix": _on_run(mix, MixConfig, "Make a table of style mixes."),
    "interpolate": _on_run(interpolate, InterpolateConfig, "Make a GIF of a walk through W."),
    "project": _on_run(project, ProjectConfig, "Find the latent and the noise of a picture."),
    "direction": _on_run(
        direction, DirectionConfig, "Find the way in W from one class to another."
    ),
    "edit": _on_run(edit, EditConfig, "Apply a direction, or make paired data sets."),
    "evaluate": _on_run(evaluate, EvaluateConfig, "Score a generator against real images."),
    "export": _on_run(export, ExportConfig, "Write the generator as .nnp or .h5."),
    "import": Command(
        import_weights, ImportConfig, "Make a run from Sony's .h5 files.", target="FILE_OR_FOLDER"
    ),
}
