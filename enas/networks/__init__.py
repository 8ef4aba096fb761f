"""Each space as two networks: one with every child's weights, and one child alone."""
