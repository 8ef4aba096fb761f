# Flow matching on a ring of eight Gaussians.
extends: points.yaml
process: {objective: flow}
eval: {likelihood: 1000}
