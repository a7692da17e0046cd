"""LiteRT as a device."""
