"""Errors that users are meant to read."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class InputError(Exception):
    """Something a user gave or set up is wrong. The message names the cause and the cure."""


USER_FAULTS = (InputError, OSError)


def describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)


def explain(error: "ValidationError") -> str:
    """One line that names each wrong field."""
    problems = []
    for problem in error.errors():
        field = ".".join(
            str(part + 1) if isinstance(part, int) else part for part in problem["loc"]
        )
        unknown = problem["type"] == "extra_forbidden"
        message = "unknown setting" if unknown else problem["msg"].removeprefix("Value error, ")
        problems.append(f"{field}: {message}" if field else message)
    return "; ".join(problems)
