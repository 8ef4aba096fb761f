# Denoising score matching on a ring of eight Gaussians.
extends: points.yaml
process: {name: dsm}
eval: {likelihood: 1000}
