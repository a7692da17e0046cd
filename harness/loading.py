"""Loads plug-ins: files named on the command line, and entry points of installed packages."""

import hashlib
import importlib.metadata
import sys
import traceback
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import ModuleType

from opconform.reference.errors import BadInput, unknown

from .plugin import Plugin

ENTRY_POINTS = "opconform.plugins"


def installed_plugins() -> list[str]:
    return sorted(importlib.metadata.entry_points(group=ENTRY_POINTS).names)


@cache
def _import_file(path: Path) -> ModuleType:
    sys.path.append(str(path.parent))  # for its own helpers; last, so that it shadows nothing
    name = f"opconform_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    # Compiled afresh: cached bytecode can outlive an edit that is made within the same second.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _import(source: str) -> ModuleType:
    if Path(source).is_file():
        return _import_file(Path(source).resolve())
    for entry in importlib.metadata.entry_points(group=ENTRY_POINTS, name=source):
        return importlib.import_module(entry.module)
    if source.endswith(".py") or not installed_plugins():
        raise BadInput("no such file")
    raise BadInput(f"no such file, and {unknown('installed plug-in', source, installed_plugins())}")


def _failure(source: str, error: BaseException) -> str:
    """Names the last line that ran in the plug-in's own file, which is the first module on the stack."""
    frames = traceback.extract_tb(error.__traceback__)
    own = next((frame.filename for frame in frames if frame.name == "<module>"), None)
    line = next((frame.lineno for frame in reversed(frames) if frame.filename == own), None)
    cause = str(error) if isinstance(error, BadInput) else f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError) and not own:
        own, line, cause = error.filename, error.lineno, f"{type(error).__name__}: {error.msg}"
    file = own if own and not Path(source).is_file() else source
    return f"{file}{f', line {line}' if line else ''}: {cause}"


def _fingerprint(plugin: Plugin, files: Iterable[Path]) -> str:
    sources = [*(file.read_bytes() for file in files), *(k.source.encode() for k in plugin._kernels)]
    return hashlib.sha256(b"".join(sources)).hexdigest()[:16]


@cache
def _load(source: str) -> list[Plugin]:
    try:
        module = _import(source)
    except (Exception, SystemExit) as error:
        raise BadInput(_failure(source, error)) from None
    plugins = list(dict.fromkeys(value for value in vars(module).values() if isinstance(value, Plugin)))
    if not plugins:
        raise BadInput(f"{source}: no Plugin is bound to a module-level name")
    # The file itself, and the modules beside it that have been imported.
    files = {Path(vars(m).get("__file__") or "") for m in sys.modules.values() if isinstance(m, ModuleType)}
    beside = sorted(f for f in files if f.parent == Path(module.__file__ or "").parent and f.is_file())
    for plugin in plugins:
        if not plugin._kernels and not plugin._operators:
            raise BadInput(f"{source}: the plug-in {plugin.name!r} has no kernel")
        plugin._files += beside
        plugin._fingerprint = _fingerprint(plugin, beside)
    return plugins


def load_plugins(sources: Iterable[str]) -> dict[str, tuple[str, Plugin]]:
    """By name, each with where it came from."""
    loaded: dict[str, tuple[str, Plugin]] = {}
    for source in dict.fromkeys(sources):
        for plugin in _load(source):
            if loaded.setdefault(plugin.name, (source, plugin))[1] is not plugin:
                raise BadInput(f"{source}: {loaded[plugin.name][0]} also has a plug-in named {plugin.name!r}")
    return loaded
