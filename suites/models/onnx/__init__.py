"""Reads .onnx models. Each family of nodes has a module, whose `NODES` say which cases they are."""
