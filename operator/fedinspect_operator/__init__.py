"""The fedinspect command, which wires the parts together."""
