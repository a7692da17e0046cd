"""What an operator is lowered to: steps of a few primitives over strided views."""
