# Action matching from every second row and column to the whole image.
extends: fashion-am.yaml
run: {steps: 400, eval_every: 200}
process: {path: super_resolution}
eval: {samples: 27}
