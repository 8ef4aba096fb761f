"""Pretrained image networks as nnabla graphs, for metrics and perceptual losses."""
