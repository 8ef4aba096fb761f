"""Graph builders: the networks of each space, with shared weights and alone, and the LSTM."""
