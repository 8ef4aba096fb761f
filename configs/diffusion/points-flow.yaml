# Flow matching on a ring of eight Gaussians.
extends: points.yaml
process: {name: flow}
eval: {likelihood: 1000}
