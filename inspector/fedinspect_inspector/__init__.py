"""Using a model in the field: inspection and the feedback outbox."""
