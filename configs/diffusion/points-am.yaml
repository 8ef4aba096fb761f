extends: points.yaml
process: {objective: am}
