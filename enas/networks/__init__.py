"""Graph builders: the layers that the spaces share, and the controller's LSTM."""
