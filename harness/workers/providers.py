"""Adds plug-ins to the registry's providers of devices."""

from collections.abc import Iterable
from functools import partial

from opconform.impl.device import Device
from opconform.impl.registry import PROVIDERS, Provider, Settings

from ..plugins.loading import PluginSummary, load_plugins, open_plugin


def _open(source: str, name: str, settings: Settings) -> Device:
    return open_plugin(name, load_plugins([source]), settings)


def providers_with(plugins: Iterable[PluginSummary]) -> dict[str, Provider]:
    providers = dict(PROVIDERS)
    for plugin in plugins:
        providers[plugin.name] = Provider(
            plugin.name,
            partial(_open, plugin.source),
            devices=(plugin.name,) if plugin.has_host_kernels else (),
            on_opencl=plugin.has_opencl_kernels,
        )
    return providers
