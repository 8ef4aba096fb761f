# Action matching from grey images to colour. Add data.path=YOUR_COLOUR_IMAGES.
extends: fashion-am.yaml
run: {steps: 400, eval_every: 200}
process: {path: colourisation}
eval: {samples: 27}
