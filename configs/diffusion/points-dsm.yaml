extends: points.yaml
process: {objective: dsm}
