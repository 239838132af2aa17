"""Breaking a step on purpose."""

from contextlib import contextmanager
from unittest import mock

from onnxdiff.conversion import engine, registry, routes


def forget_routes():
    for cache in (registry.step_at, routes.next_hop, engine.stays):
        cache.cache_clear()


@contextmanager
def replaced_step(key, rewrite):
    try:
        with mock.patch.dict(registry.registered(), {key: registry.Step("sabotaged", rewrite)}):
            forget_routes()
            yield
    finally:
        forget_routes()
