# Action matching on a ring of eight Gaussians.
extends: points.yaml
process: {name: am, weighting: uniform}
eval: {likelihood: 1000}
