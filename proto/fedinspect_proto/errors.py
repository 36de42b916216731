"""What goes wrong between two parties."""


class ProtocolError(Exception):
    """The other party cannot be reached, refused, or sent something wrong. Users read this."""


class Disconnected(ProtocolError):
    """The gateway cannot be reached, or cannot serve, just now. Trying again may work."""
