"""Ways from noise to data. Each has a loss, and tables that drive the sample loop."""
