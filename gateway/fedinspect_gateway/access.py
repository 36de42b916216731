"""How the operator's commands find a gateway, and prove who they are."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field, ValidationError

from fedinspect.errors import InputError

FILE_NAME = "operator.json"


class Access(BaseModel, frozen=True):
    """Kept in the gateway's home. A copy of the file manages the gateway from elsewhere."""

    url: str
    grpc_port: int
    authority: str
    token: str = Field(repr=False)

    @classmethod
    def load(cls, place: Path) -> Self:
        try:
            return cls.model_validate_json(
                (place / FILE_NAME if place.is_dir() else place).read_bytes()
            )
        except (FileNotFoundError, ValidationError):
            raise InputError(
                f"no gateway has run in {place}: start one with `fedinspect gateway run`, "
                "or name its home with --gateway"
            ) from None
