"""What crosses the wire: gRPC messages, chunks, invitations and signed envelopes."""
