# Action matching on the bundled clothes. Its loss differentiates the network, so a step costs
# about three ordinary ones: hence small images, and no normalisation or attention.
run: {steps: 1000, eval_every: 500}
data: {size: 16}
model: {widths: [16, 32], groups: null, middle_attention: false}
process: {name: am, paired: true}
eval: {samples: 100, steps: 50}
