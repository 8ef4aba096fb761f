extends: points.yaml
process: {objective: sam, weighting: uniform}
