"""Every trainer's steps compile for an H100. That needs JAX's CUDA plug-in, but no GPU.

`make test-gpu-compile` runs these, and prints the memory that the large presets need.
"""

import shlex
from dataclasses import replace
from functools import cache

import jax
import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import nnabla.solvers as S
import numpy as np
import pytest
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec, SingleDeviceSharding
from nnabla.ext_utils import get_extension_context

from nnabla_core import run_command
from nnabla_core.engine.acceleration import stages
from nnabla_core.engine.acceleration.automatic import accelerating
from nnabla_core.engine.native import NativeBackend
from nnabla_core.engine.xla import backend, script_solvers, segments, traces
from nnabla_core.engine.xla.devices import Devices
from tests.nnabla_core.scores.seeded import write_vgg
from tests.trainers import TRAINERS, commands_of

pytestmark = pytest.mark.gpu_compile

MEMORY = 80 * 2**30
H100 = f"""
    platform_name: "CUDA"
    device_description_str: "NVIDIA H100 80GB HBM3"
    dnn_version_info {{ major: 9 minor: 8 }}
    gpu_device_info {{
        cuda_compute_capability {{ major: 9 }}
        core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
        device_memory_size: {MEMORY}  memory_bandwidth: 3350000000000  l2_cache_size: {50 * 2**20}
        threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
        registers_per_block_limit: 65536  registers_per_core_limit: 65536
        shared_memory_per_block: {48 * 1024}  shared_memory_per_block_optin: {227 * 1024}
        shared_memory_per_core: {228 * 1024}
        block_dim_limit_x: {2**31 - 1}  block_dim_limit_y: 65535  block_dim_limit_z: 65535
    }}
"""
LARGE = {
    "stylegan2/cifar10": "nnabla_gan train stylegan2/cifar10",
    "stylegan2/ffhq256": "nnabla_gan train stylegan2/ffhq256",
    "diffusion/cifar10": "diffusion train diffusion/cifar10",
}
PRECISIONS = ["float32", "bfloat16"]


class AbsentGpus(Devices):
    """H100s that exist only for the compiler. Arrays on them have a shape and no contents."""

    def __init__(self, device, cluster):
        super().__init__("cpu", replace(cluster, devices=1))  # which computes the constants
        topology = f"1x1x{cluster.devices}"
        gpus = topologies.get_topology_desc("", "cuda", target_config=H100, topology=topology)
        self.platform = "gpu"
        self.everywhere = SingleDeviceSharding(gpus.devices[0])
        if cluster.devices > 1:
            self.mesh = Mesh(np.array(gpus.devices), ("batch",))
            self.everywhere = NamedSharding(self.mesh, PartitionSpec())

    def put(self, array, sharding=None):
        return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding or self.everywhere)


@pytest.fixture
def captured(monkeypatch, tmp_path):
    """Runs a command on the nnabla engine. Gives (backend, programs, repeat) for each compile."""

    def capture(command, *keys):
        calls = []
        usual = NativeBackend.compile

        def note(self, steps, programs, repeat):
            calls.append((self, programs, repeat))
            return usual(self, steps, programs, repeat)

        monkeypatch.setattr(NativeBackend, "compile", note)
        package, name, *arguments = shlex.split(command)
        arguments += [*keys, "run.engine=nnabla", f"run.dir={tmp_path}/run"]
        assert run_command(name, commands_of(package)[name], arguments) == 0
        assert any(program.update for _, programs, _ in calls for program in programs)
        return calls

    return capture


@pytest.fixture
def compile_for_h100(monkeypatch):
    """Compiles captured calls. Gives the bytes of state, and the most that a call adds to them."""
    executables = []

    def finish(self, lowered, options, large):
        executable = lowered.compile(options)
        places = jax.tree.leaves(executable.output_shardings)
        assert {device.platform for place in places for device in place.device_set} == {"gpu"}
        return executable

    class InThisThread:
        def submit(self, function, *arguments):
            executables.append(function(*arguments))

    monkeypatch.setattr(backend, "Devices", AbsentGpus)
    monkeypatch.setattr(backend, "_COMPILERS", InThisThread())
    monkeypatch.setattr(backend.XlaBackend, "_finish_compiling", finish)
    monkeypatch.setattr(backend, "use_compile_cache", lambda: None)  # it holds no such programs
    monkeypatch.setattr(traces, "_WORTH_KEEPING", 0)

    def compile_all(calls, precision, devices=1, deterministic=False):
        state_bytes = 0
        for native, programs, repeat in calls:
            xla = backend.XlaBackend("cuda", 0, backend.Cluster(devices=devices), deterministic)
            state = {name: native.read(name) for name in [*native.variables, *native.counters]}
            for name, value in state.items():
                xla.write(name, value)
            state_bytes = max(state_bytes, sum(value.nbytes for value in state.values()))
            chosen = [replace(p, precision=precision) if p.update else p for p in programs]
            xla.compile((), chosen, repeat)
        assert len(executables) == len(calls)
        return state_bytes, max(e.memory_analysis().temp_size_in_bytes for e in executables)

    return compile_all


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("trainer", TRAINERS)
def test_a_trainers_steps_compile(trainer, precision, captured, compile_for_h100):
    calls = captured(TRAINERS[trainer], "run.steps=5")
    if precision != "float32":  # its evaluation is the same in every precision
        calls = [call for call in calls if any(program.update for program in call[1])]
    compile_for_h100(calls, precision)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(
    ("command", "features"),
    [
        ("nnabla_gan train stylegan2/auto", "regularisers.moments.features"),
        ("diffusion train diffusion/auto latent=pca", "latent.perceptual"),
    ],
)
def test_feature_moments_compile(
    command, features, precision, captured, compile_for_h100, monkeypatch, tmp_path
):
    monkeypatch.setattr("nnabla_core.run.fit._train", lambda *_: None)
    (tmp_path / "vgg").mkdir()
    network = f"{features}={write_vgg(tmp_path / 'vgg')}"
    compile_for_h100(captured(command, network, "data.limit=64", "run.steps=5"), precision)


@pytest.mark.parametrize("trainer", ["stylegan2", "diffusion"])
def test_a_shared_deterministic_batch_compiles(trainer, captured, compile_for_h100, monkeypatch):
    monkeypatch.setattr("nnabla_core.run.fit._train", lambda *_: None)
    compile_for_h100(captured(TRAINERS[trainer]), "tf32", devices=2, deterministic=True)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("preset", LARGE)
def test_a_large_preset_fits(preset, precision, captured, compile_for_h100, monkeypatch, capsys):
    monkeypatch.setattr("nnabla_core.run.fit._train", lambda *_: None)
    calls = captured(LARGE[preset], "data.path=null", "data.synthetic=256")
    state, scratch = compile_for_h100(calls, precision)
    with capsys.disabled():
        print(f"\n{preset} in {precision}: {state / 2**30:.2f} GiB + {scratch / 2**30:.2f} GiB")
    assert state + scratch < 0.9 * MEMORY


@pytest.mark.parametrize("type_config", ["float", "half"])
def test_a_plain_scripts_step_and_solver_compile(type_config, monkeypatch):
    programs = []
    usual = segments.compile_function
    note = lambda *given, **named: programs.append((given, named)) or usual(*given, **named)  # noqa: E731
    monkeypatch.setattr(segments, "compile_function", note)
    monkeypatch.setattr(segments, "_devices", cache(lambda: Devices("cpu", backend.Cluster())))
    monkeypatch.setattr(stages, "_executables", {})
    monkeypatch.setattr(script_solvers, "_programs", {})
    with accelerating(), nn.context_scope(get_extension_context("cudnn", type_config=type_config)):
        h = nn.Variable.from_numpy_array(np.random.randn(4, 3, 8, 8))
        for name in "abc":
            with nn.parameter_scope(name):
                inner = F.relu(PF.batch_normalization(PF.convolution(h, 8, (3, 3), (1, 1))))
            h = F.dropout(F.random_flip(inner), 0.1) + (h if name != "a" else 0)
        label = nn.Variable.from_numpy_array(np.zeros((4, 1)))
        loss = F.mean(F.softmax_cross_entropy(PF.affine(F.max_pooling(h, (2, 2)), 10), label))
        solver = S.Adam()
        solver.set_parameters(nn.get_parameters())
        for _ in range(2):
            solver.zero_grad()
            loss.forward()
            loss.backward()
            assert not solver.check_inf_or_nan_grad()
            solver.weight_decay(1e-4)
            solver.clip_grad_by_norm(1)
            solver.update()

    assert len(programs) == 5
    gpus = AbsentGpus("cuda", backend.Cluster())
    monkeypatch.setattr(segments, "_devices", lambda: gpus)
    texts = []
    finish = jax.stages.Lowered.compile
    read = lambda lowered, options: texts.append(lowered.as_text()) or finish(lowered, options)  # noqa: E731
    monkeypatch.setattr(jax.stages.Lowered, "compile", read)
    executables = [usual(*given, **named) for given, named in programs]
    for executable in executables:
        places = jax.tree.leaves(executable.output_shardings)
        assert {device.platform for place in places for device in place.device_set} == {"gpu"}
    assert ("bf16" in texts[0]) == (type_config == "half")
