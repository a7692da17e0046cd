"""PyTorch as a device."""
