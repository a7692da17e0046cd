"""Finds devices. Every driver and plug-in is first tried in a worker, where it can do no harm."""

import ctypes
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple

from opconform.impl.errors import Unavailable
from opconform.impl.opencl.drivers import installed_libraries
from opconform.impl.registry import PEERS, core_count
from opconform.reference.errors import BadInput, unknown
from opconform.reports.record import DeviceRecord

from .check import Context
from .loading import installed_plugins, load_plugins
from .worker import Worker, WorkerDied, WorkerSpec

LOOK_TIMEOUT = 60.0
DRIVER_CURE = "Reinstall the driver, or remove its .icd file"


@dataclass(frozen=True)
class Found:
    """A device, or with a `problem` something that should have been one."""

    name: str
    spec: WorkerSpec
    record: DeviceRecord | None = None
    problem: str = ""
    on_host: bool = False


class _PluginFacts(NamedTuple):
    name: str
    source: str
    fingerprint: str
    forms: set[str]
    declares_operators: bool


def selects(selector: str, name: str) -> bool:
    """`opencl` selects `opencl:anything`, and a plug-in's name all its devices."""
    return name == selector or name.startswith(f"{selector}:")


def _plugin_facts(context: Context) -> list[_PluginFacts]:
    return [
        _PluginFacts(
            name, source, plugin._fingerprint, {k.form for k in plugin._kernels}, bool(plugin._operators)
        )
        for name, (source, plugin) in context.held["plugins"].items()
    ]


def _opencl_names(context: Context, library: str) -> list[str]:
    from opconform.impl.opencl.runtime import visible_devices

    try:
        ctypes.CDLL(library)  # the loader would pass over it in silence
    except OSError as error:
        raise Unavailable(str(error)) from None
    return list(visible_devices())


def describe_device(context: Context) -> tuple[DeviceRecord, bool]:
    device, ops = context.device, sorted(context.device.operators())
    by_op = {op: device.conventions(op).allowances() for op in ops}
    common = [
        word for word in next(iter(by_op.values()), []) if all(word in words for words in by_op.values())
    ]
    particular = [f"{op}:{word}" for op, words in by_op.items() for word in words if word not in common]
    return DeviceRecord(
        device.name, device.description, device.details, ops, common + particular
    ), device.on_host


def probe(spec: WorkerSpec) -> Found:
    try:
        with Worker(spec) as worker:
            record, on_host = worker.call(LOOK_TIMEOUT, describe_device)
    except (Unavailable, WorkerDied) as error:
        return Found(
            spec.device,
            spec,
            problem=f"{error}. {DRIVER_CURE}"
            if spec.driver and isinstance(error, WorkerDied)
            else str(error),
        )
    return Found(spec.device, spec, record, on_host=on_host)


class Scout:
    """Looks for devices, given what all their workers have in common."""

    def __init__(self, base: WorkerSpec, libraries: Sequence[str] = ()) -> None:
        self._base, self._libraries = base, list(dict.fromkeys([*libraries, *installed_libraries()]))
        self._named_libraries = libraries
        self.plugins: list[_PluginFacts] = []
        if base.plugins:
            try:
                with Worker(base) as worker:
                    self.plugins = worker.call(LOOK_TIMEOUT, _plugin_facts)
            except WorkerDied as error:
                raise BadInput(f"{', '.join(base.plugins)}: while it was being imported, {error}") from None
        # Only these are ever imported here: their cases and references are needed on this side too.
        self._declaring = tuple(dict.fromkeys(p.source for p in self.plugins if p.declares_operators))
        load_plugins(self._declaring)

    def _list_driver(self, library: str) -> list[Found]:
        spec = replace(self._base, driver=library, plugins=self._declaring)
        try:
            with Worker(spec) as worker:
                names = worker.call(LOOK_TIMEOUT, _opencl_names, library)
        except (Unavailable, WorkerDied) as error:
            if library in self._named_libraries:
                raise BadInput(f"--icd {library}: {error}") from None
            return [Found(f"opencl:{library.rpartition('/')[2]}", spec, problem=f"{error}. {DRIVER_CURE}")]
        if not names and library in self._named_libraries:
            raise BadInput(f"--icd {library}: it offers no OpenCL device through the ICD interface")
        return [Found(name, replace(spec, device=name)) for name in names]

    def _candidates(self, selectors: Sequence[str], pool: ThreadPoolExecutor) -> list[Found]:
        heads = {selector.partition(":")[0] for selector in selectors}
        opencl: dict[str, Found] = {}
        if heads & {"opencl", *(p.name for p in self.plugins if "opencl" in p.forms)}:
            for listed in pool.map(self._list_driver, self._libraries):
                opencl = (
                    opencl | {found.name: found for found in listed} | opencl
                )  # the first of a name stays
        plain = replace(self._base, plugins=self._declaring)
        candidates = [Found("cpu", replace(plain, device="cpu")), *opencl.values()]
        candidates += [Found(name, replace(plain, device=name)) for name in PEERS]
        for plugin in self.plugins:
            sources = (*self._declaring, plugin.source)
            if plugin.forms - {"opencl"}:
                candidates.append(Found(plugin.name, replace(plain, device=plugin.name, plugins=sources)))
            for found in opencl.values() if "opencl" in plugin.forms else ():
                name = f"{plugin.name}:{found.name.partition(':')[2]}"
                candidates.append(
                    replace(found, name=name, spec=replace(found.spec, device=name, plugins=sources))
                )
        return candidates

    def default_selectors(self) -> list[str]:
        return [plugin.name for plugin in self.plugins if plugin.forms] or ["cpu", "opencl"]

    def with_plugins(self, selectors: Sequence[str]) -> list[str]:
        """`opencl:X` also selects OpenCL plug-ins on X, or a built-in pass would be taken for theirs."""
        heads = [selector.partition(":")[0] for selector in selectors]
        unnamed = [p.name for p in self.plugins if "opencl" in p.forms and p.name not in heads]
        opencl = [selector.removeprefix("opencl") for selector in selectors if selects("opencl", selector)]
        return [*selectors, *(name + device for name in unnamed for device in opencl)]

    def look(self, selectors: Sequence[str], named: bool = False) -> list[Found]:
        """What the selectors match, working or not. If `named`, each must match something that works."""
        with ThreadPoolExecutor(max(2, core_count())) as pool:
            candidates = self._candidates(selectors, pool)
            chosen = {found.name: found for s in selectors for found in candidates if selects(s, found.name)}
            tried = list(
                pool.map(lambda found: found if found.problem else probe(found.spec), chosen.values())
            )
        for selector in selectors if named else ():
            matches = [found for found in tried if selects(selector, found.name)]
            if (
                not matches
                and selector.partition(":")[0] == "opencl"
                and not any(c.spec.driver for c in candidates)
            ):
                raise BadInput(
                    "there is no OpenCL device; install a driver, such as Debian's pocl-opencl-icd"
                )
            if not matches:
                raise BadInput(
                    unknown(
                        "device", selector, ["opencl", *(c.name for c in candidates), *installed_plugins()]
                    )
                )
            if all(found.problem for found in matches):
                raise BadInput("; ".join(f"{found.name} is not usable: {found.problem}" for found in matches))
        return tried


def with_installed(plugins: Iterable[str], selectors: Iterable[str]) -> tuple[str, ...]:
    """An installed plug-in is loaded when its name is asked for as a device."""
    heads = {selector.partition(":")[0] for selector in selectors}
    return tuple(dict.fromkeys([*plugins, *(name for name in installed_plugins() if name in heads)]))
