import os

from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

os.environ["ONNXDIFF_TRACEBACK"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
