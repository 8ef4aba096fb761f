# MeanFlow on the codes of diffusion/latent: a sample takes one evaluation of the network.
extends: diffusion/latent
process: {name: meanflow, logit_mean: -0.4, flow_share: 0.5, to_data_share: 0.25, tangent: predicted}
