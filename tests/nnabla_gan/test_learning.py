import numpy as np
from scipy.stats import wasserstein_distance

import nnabla_gan

BARS = np.zeros((2, 8, 8))
BARS[0, :, :3] = BARS[1, 5:] = 1


def test_stylegan2_learns_a_small_distribution(tmp_path):
    """A bar on grey: at the left in class 0, at the bottom in class 1, and of any brightness."""
    labels = np.arange(200) % 2
    brightness = np.linspace(130, 250, 200)
    pictures = 40 + BARS[labels] * (brightness - 40)[:, None, None]
    np.savez(tmp_path / "bars.npz", images=np.uint8(pictures), labels=labels)
    intervals = dict.fromkeys(["steps", "log_every", "eval_every", "checkpoint_every"], 1000)
    overrides = {
        "run": {"dir": tmp_path / "run", "engine": "xla", **intervals},
        "data.path": tmp_path / "bars.npz",
        "train": {"batch_size": 8, "mixing": 0},
        "regularisers": {"path_length": {"weight": 0}, "r1": {"every": 4}},
    }
    model = nnabla_gan.train("stylegan2/tiny", overrides)

    images = model.generate(model.latents(200), labels=labels, output="uint8")[..., 0]
    found = (images * BARS[labels]).sum((1, 2)) / 24
    nearest_real = 40 + BARS[labels] * (found - 40)[:, None, None]
    assert np.abs(images - nearest_real).mean() < 15  # the other class is at about 70
    assert wasserstein_distance(found, brightness) < 20  # any one brightness is at 30 or more
