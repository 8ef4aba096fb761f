# Action matching from grey images to colour. Add data.path=YOUR_COLOUR_IMAGES.
extends: fashion-am.yaml
run: {steps: 1000, eval_every: 500}
process: {path: colourisation}
eval: {samples: 27}
