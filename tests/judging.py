"""Judges a plug-in's host kernels in this process, for tests whose kernels neither crash nor hang."""

from opconform.harness.check.check import check_case
from opconform.harness.check.context import Context
from opconform.harness.plugins.host import HostPluginDevice


def context_of(plugin, max_memory=1 << 28):
    return Context(HostPluginDevice(plugin), seed=1, max_memory=max_memory)


def results(plugin, cases, **options):
    context = context_of(plugin, **options)
    return [check_case(context, case) for case in cases]


def statuses(plugin, cases, **options):
    return [result.status for result in results(plugin, cases, **options)]
