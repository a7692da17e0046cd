"""Turns the shared options into the objects that the harness works with."""

from dataclasses import fields
from typing import Any, Literal

from opconform.impl.registry import Settings, core_count
from opconform.reference.errors import BadInput

from . import memory
from .campaign import Campaign
from .discovery import Found, Scout, with_installed
from .selection import Selection
from .worker import WorkerSpec


class Request:
    """Options that a command does not have take their defaults."""

    def __init__(self, options: dict[str, Any], workers: int = 1, shares_cores: bool = True) -> None:
        self._options, self.selectors = options, options.get("devices", ())
        self.libraries, tuning_file = options.get("libraries", ()), options.get("tuning_file")
        self.spec = WorkerSpec(
            plugins=with_installed(options.get("plugins", ()), self.selectors),
            settings=Settings(
                options.get("threads") or core_count(),
                options.get("cl_options", ""),
                tuning_file and str(tuning_file),
            ),
            seed=options.get("seed", 0),
            max_memory=options.get("max_memory") or memory.default_max_memory(workers),
            shares_cores=shares_cores,
        )
        self.scout = Scout(self.spec, self.libraries)
        self.selectors = self.scout.with_plugins(self.selectors)

    def selection(self, default_suite: str = "standard") -> Selection:
        given = {
            field.name: self._options[field.name]
            for field in fields(Selection)
            if self._options.get(field.name)
        }
        if "dims" in given and "models" not in given:
            raise BadInput("--dim needs a --model")
        if "exhaustive" in given and given.keys() & {"case_files", "models"}:
            raise BadInput(
                "--exhaustive has its own cases; choose among them with -k, such as 'cast/f32-u8/*'"
            )
        return Selection(given.pop("suite", default_suite), **given)

    def devices(self) -> list[Found]:
        named = bool(self.selectors or self.spec.plugins)
        return self.scout.look(self.selectors or self.scout.default_selectors(), named)

    @property
    def flags(self) -> list[str]:
        """The options that a reproduction must repeat."""
        flags = [word for path in self.spec.plugins for word in ("--plugin", path)]
        flags += [word for path in self.libraries for word in ("--icd", path)]
        for flag, name in (
            ("--cl-options", "cl_options"),
            ("--threads", "threads"),
            ("--tuning", "tuning_file"),
        ):
            flags += [f"{flag}={self._options[name]}"] if self._options.get(name) else []
        return flags

    def campaign(self, command: Literal["run", "bench"], found: list[Found]) -> Campaign:
        selection = self.selection("bench" if command == "bench" else "standard")
        plugins = {plugin.source: plugin.fingerprint for plugin in self.scout.plugins}
        return Campaign(command, found, selection, self.spec.seed, plugins, self.flags)
