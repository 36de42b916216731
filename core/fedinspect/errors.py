"""The one error that users are meant to read."""

from pydantic import ValidationError


class InputError(Exception):
    """Something a user gave or set up is wrong. The message names the cause and the cure."""


def explain(error: ValidationError) -> str:
    """One line that names each wrong field."""
    problems = []
    for problem in error.errors():
        field = ".".join(str(part + 1) if isinstance(part, int) else part for part in problem["loc"])
        unknown = problem["type"] == "extra_forbidden"
        message = "unknown setting" if unknown else problem["msg"].removeprefix("Value error, ")
        problems.append(f"{field}: {message}" if field else message)
    return "; ".join(problems)
