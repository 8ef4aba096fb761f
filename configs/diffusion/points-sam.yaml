extends: points.yaml
process: {objective: sam}
