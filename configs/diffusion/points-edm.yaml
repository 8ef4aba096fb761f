# EDM's preconditioning and Heun's sampler, on a ring of eight Gaussians.
extends: points.yaml
# The ring's coordinates have a spread of 1.4, and its modes part at noise levels around 0.5.
process: {name: edm, sigma_data: 1.4, log_sigma_mean: -0.5}
