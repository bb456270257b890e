"""Sends numbered records through the stock OpenTelemetry exporter, which the environment configures."""

import sys

from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor


def send(count: int) -> None:
    """Returns once the exporter has delivered them."""
    provider = LoggerProvider()
    provider.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter()))
    logger = provider.get_logger("audit")
    for number in range(count):
        logger.emit(event_name="login", attributes={"user.name": f"user{number}"})
    provider.shutdown()


if __name__ == "__main__":
    send(int(sys.argv[1]))
