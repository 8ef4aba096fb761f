# Stochastic action matching on a ring of eight Gaussians.
extends: points.yaml
process: {name: sam, weighting: uniform}
