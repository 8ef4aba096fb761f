"""What generators and discriminators are built from: their shapes, and layers."""
