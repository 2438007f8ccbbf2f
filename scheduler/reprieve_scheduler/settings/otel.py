"""Whether OpenTelemetry's own variables ask for traces that we can send."""

import os
from importlib.util import find_spec


def otel_is_configured() -> bool:
    def otlp(name: str) -> str | None:
        return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(
            f"OTEL_EXPORTER_OTLP_{name}"
        )

    exporters = os.environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if otlp("ENDPOINT") else "")
    if (
        "otlp" not in exporters
        or otlp("PROTOCOL") == "grpc"
        or os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true"
    ):
        return False
    try:
        return bool(find_spec("opentelemetry.exporter.otlp.proto.http"))
    except ModuleNotFoundError:  # The variables may be meant for other programs.
        return False
