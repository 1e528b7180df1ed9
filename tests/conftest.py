import os

from hypothesis import HealthCheck, settings

# Servers and clients inherit these: tests send no telemetry and look up no cloud credentials.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    MLFLOW_DISABLE_TELEMETRY="true",
    NO_GCE_CHECK="true",
    ORT_DISABLE_TELEMETRY="1",
)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")
