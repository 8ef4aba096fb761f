from nnabla_core.engine.xla.target import kernels_on

collect_ignore_glob = ["*"] if kernels_on("cpu") is None else []  # Python 3.9's JAX has no kernels
