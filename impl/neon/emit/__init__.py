"""Emits LLVM vector code from Python."""
