import pytest

import nnabla_gan
from nnabla_core import load_config


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    overrides = [f"run.dir={tmp_path_factory.mktemp('gan') / 'tiny'}", "run.engine=nnabla"]
    return nnabla_gan.train(load_config(nnabla_gan.GanConfig, "stylegan2/tiny", overrides))
