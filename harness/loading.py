"""Loads plug-ins: files named on the command line, and entry points of installed packages."""

import hashlib
import importlib.metadata
import importlib.util
import sys
import traceback
from collections.abc import Iterable
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from opconform.reference.errors import BadInput

from .plugin import Plugin

ENTRY_POINTS = "opconform.plugins"


def installed_plugins() -> list[str]:
    return sorted(importlib.metadata.entry_points(group=ENTRY_POINTS).names)


def _import(source: str) -> ModuleType:
    path = Path(source)
    if not path.is_file():
        for entry in importlib.metadata.entry_points(group=ENTRY_POINTS, name=source):
            return importlib.import_module(entry.module)
        raise BadInput("no such file, and no installed plug-in of that name")
    sys.path.append(str(path.resolve().parent))  # for its own helpers; last, so that it shadows nothing
    name = f"opconform_plugin_{hashlib.sha256(bytes(path.resolve())).hexdigest()[:8]}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path.resolve())
    # Compiled afresh: cached bytecode can outlive an edit that is made within the same second.
    exec(SourceFileLoader(name, source).source_to_code(path.read_bytes(), module.__file__), vars(module))
    return module


@cache
def _load(source: str) -> list[Plugin]:
    try:
        module = _import(source)
    except (Exception, SystemExit) as error:
        lines = [
            f.lineno
            for f in traceback.extract_tb(error.__traceback__)
            if f.filename == str(Path(source).resolve())
        ]
        line = lines[-1] if lines else getattr(error, "lineno", None)
        cause = str(error) if isinstance(error, BadInput) else f"{type(error).__name__}: {error}"
        raise BadInput(f"{source}{f', line {line}' if line else ''}: {cause}") from None
    plugins = list(
        {id(value): value for value in vars(module).values() if isinstance(value, Plugin)}.values()
    )
    if not plugins:
        raise BadInput(f"{source}: no Plugin is bound to a module-level name")
    for plugin in plugins:
        kernels = "".join(kernel.source for kernel in plugin._kernels).encode()
        plugin._fingerprint = hashlib.sha256(Path(module.__file__ or "").read_bytes() + kernels).hexdigest()[
            :16
        ]
    return plugins


def load_plugins(sources: Iterable[str]) -> dict[str, tuple[str, Plugin]]:
    """By name, each with where it came from."""
    loaded: dict[str, tuple[str, Plugin]] = {}
    for source in dict.fromkeys(sources):
        for plugin in _load(source):
            if loaded.setdefault(plugin.name, (source, plugin))[1] is not plugin:
                raise BadInput(f"{source}: {loaded[plugin.name][0]} also has a plug-in named {plugin.name!r}")
    return loaded
