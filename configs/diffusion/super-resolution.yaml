# Action matching from every second row and column to the whole image.
extends: fashion-am.yaml
run: {steps: 1000, eval_every: 500}
process: {path: super_resolution}
eval: {samples: 27}
