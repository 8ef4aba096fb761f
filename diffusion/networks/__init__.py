"""The networks: a U-Net for images and an MLP for points."""
