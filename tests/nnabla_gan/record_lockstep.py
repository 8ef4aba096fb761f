"""Record lockstep.npz: 20 iterations of NVIDIA's StyleGAN2-ADA, and its augmentation at 32 px.

    PYTHONPATH=stylegan2-ada-pytorch python tests/nnabla_gan/record_lockstep.py train FOLDER
    python -m tests.nnabla_gan.record_lockstep pack FOLDER

The first needs PyTorch, and the second this project. NVIDIA's networks, loss and augmentation run
as they are. Their loop needs CUDA, so the phases, the EMA and ADA's rule are repeated here.
"""

import copy
import pickle
import sys
from pathlib import Path
from unittest import mock

import numpy as np

BATCH, ITERATIONS, CLASSES = 4, 20, 3
BGC = "xflip rotate90 xint scale rotate aniso xfrac brightness contrast lumaflip hue saturation"
# NVIDIA's 13 pairs of draws (a value, and whether it applies), in the order in which we make them.
OUR_ORDER = [2 * pair + i for pair in (7, 6, 5, 3, 4, 2, 1, 0, 8, 9, 10, 11, 12) for i in (0, 1)]


def train(folder):
    import torch
    from training import augment, loss, networks

    random, drawn, arrays = np.random.default_rng(0), [], {}

    def noted(values):  # on a coarse grid, which keeps the file small
        drawn.append(np.asarray((np.floor(values * 64) + 0.5) / 64, np.float32))
        return torch.from_numpy(drawn[-1].copy())

    def integer(tensor, low, high):
        return tensor.fill_(low + int(noted(random.random(())) * (high - low)))

    def normal(shape, **_):
        return noted(random.standard_normal(tuple(shape)).clip(-4, 4))

    def of_generator():
        """The draws of one pass, in our order. NVIDIA's mixing is the same for a whole batch."""
        z, cutoff, is_mixed, second_z, *noise = (drawn.pop(0) for _ in range(7))
        mixing = [np.full(len(z), value) for value in (is_mixed, cutoff)]
        return [np.concatenate([z, second_z]), *mixing, *noise]

    def of_augmentation():
        values = [drawn.pop(0) for _ in OUR_ORDER]
        return [values[index] for index in OUR_ORDER]

    def in_our_order(phase):
        if phase == "Gmain":
            return of_generator() + of_augmentation()
        if phase == "Greg":
            drawn[0] = drawn[0][: BATCH // 2]
            return [*of_generator(), drawn.pop()]
        if phase == "Dreg":
            drawn.pop(0)
            return of_augmentation()
        generated, on_fake, on_real = of_generator(), of_augmentation(), of_augmentation()
        return generated + [np.concatenate(both) for both in zip(on_real, on_fake)]

    def flat(values):
        return np.concatenate([one.ravel() for one in values]).astype(np.float16)

    def save(name):
        (folder / name).write_bytes(pickle.dumps({"G": G, "D": D, "G_ema": average}))

    torch.manual_seed(0)
    shared = {"c_dim": CLASSES, "img_resolution": 8, "img_channels": 3}
    widths = {"channel_max": 5, "conv_clamp": 256}
    mapping = {"mapping_kwargs": {"num_layers": 2}}
    G = networks.Generator(z_dim=6, w_dim=6, synthesis_kwargs=widths, **shared, **mapping)
    D = networks.Discriminator(architecture="orig", **shared, **widths, **mapping)
    average = copy.deepcopy(G)
    save("start.pkl")
    pipe = augment.AugmentPipe(**dict.fromkeys(BGC.split(), 1))
    pipe.p.fill_(0.5)
    objective = loss.StyleGAN2Loss("cpu", G.mapping, G.synthesis, D, pipe, r1_gamma=1)
    phases = []
    for name, network, every in ("G", G, 4), ("D", D, 16):
        c = every / (every + 1)
        # Our label embeddings are tables, without the bias that NVIDIA's dense layer has.
        trained = [p for key, p in network.named_parameters() if key != "mapping.embed.bias"]
        adam = torch.optim.Adam(trained, 0.0025 * c, (0.0, 0.99**c), 1e-8)
        phases += [(f"{name}main", trained, adam, 1), (f"{name}reg", trained, adam, every)]
        network.requires_grad_(False)

    arrays["real"] = random.integers(256, size=(2, BATCH, 3, 8, 8), dtype=np.uint8)
    arrays["label"] = random.integers(CLASSES, size=(2, BATCH))
    reports, draws, signs, probabilities = {}, [], [], []

    def report(name, values):
        reports.setdefault(name, []).append(values.mean().item())
        if name == "Loss/signs/real":
            signs.append(reports[name][-1])

    with (
        mock.patch("torch.rand", lambda shape, **_: noted(random.random(tuple(shape)))),
        mock.patch("torch.randn", normal),
        mock.patch("torch.randn_like", lambda like: normal(like.shape)),
        mock.patch("torch.Tensor.random_", integer),
        mock.patch("torch_utils.training_stats.report", report),
    ):
        for iteration in range(ITERATIONS):
            real = torch.tensor(arrays["real"][iteration % 2]).float() / 127.5 - 1
            label = torch.eye(CLASSES)[arrays["label"][iteration % 2]]
            probabilities.append(pipe.p.item())
            for phase, trained, adam, every in phases:
                if iteration % every == 0:
                    adam.zero_grad()
                    for parameter in trained:
                        parameter.requires_grad_(True)
                    z = normal((BATCH, 6))
                    objective.accumulate_gradients(phase, real, label, z, label, True, every)
                    for parameter in trained:
                        parameter.requires_grad_(False)
                    adam.step()
                    draws += in_our_order(phase)
                    assert not drawn
            kept = 0.5 ** (BATCH / 10)
            for averaged, latest in zip(average.parameters(), G.parameters()):
                averaged.data = latest.lerp(averaged.detach(), kept)
            if iteration % 4 == 3:
                pipe.p += np.sign(np.mean(signs) - 0.3) * 4 * BATCH / 200
                signs.clear()
        save("end.pkl")

        pipe.p.fill_(0.7)
        pictures = np.random.default_rng(1).uniform(-1, 1, (6, 1, 32, 24))
        arrays["augmented"] = pipe(torch.tensor(pictures).float()).numpy()
        arrays["augment_draws"] = flat(drawn[index] for index in OUR_ORDER[:22])

    arrays["loss/generator"] = reports["Loss/G/loss"]
    arrays["loss/discriminator"] = reports["Loss/D/loss"]
    arrays["penalty/path_length"] = reports["Loss/pl_penalty"]
    arrays["penalty/r1"] = reports["Loss/D/reg"]
    np.savez(folder / "arrays.npz", draws=flat(draws), augment_p=probabilities, **arrays)


def pack(folder):
    from nnabla_gan.formats import nvidia

    arrays = dict(np.load(folder / "arrays.npz"))
    for moment in "start", "end":
        imported = nvidia.read(folder / f"{moment}.pkl")
        networks = {"G": imported.generator, "D": imported.discriminator, "ema": imported.average}
        weights = {f"{n}/{key}": w for n, one in networks.items() for key, w in one.items()}
        names = [key for key in sorted(weights) if "/noise/" not in key and "dlatent" not in key]
        arrays[moment] = np.concatenate([weights[key].ravel() for key in names])
    np.savez_compressed(Path(__file__).with_name("lockstep.npz"), names=names, **arrays)


if __name__ == "__main__":
    {"train": train, "pack": pack}[sys.argv[1]](Path(sys.argv[2]))
