"""What a run tells OpenTelemetry and LangSmith."""
