"""Breaking an adapter on purpose."""

from contextlib import contextmanager
from unittest import mock

from onnxdiff.conversion import registry
from onnxdiff.conversion.engine import converter, version_steps


def forget_adapters():
    for cache in (registry.adapter_at, version_steps.next_step, converter.stays):
        cache.cache_clear()


@contextmanager
def replaced_adapter(key, rewrite):
    try:
        with mock.patch.dict(registry.registered(), {key: registry.Adapter("sabotaged", rewrite)}):
            forget_adapters()
            yield
    finally:
        forget_adapters()
