"""`fedinspect company` and `fedinspect device`"""

from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from fedinspect_operator.commands.options import GATEWAY_HOME, Gateway, Json, group

if TYPE_CHECKING:
    from fedinspect_proto.enrolment import Role

companies = group("Admit the companies that train.")
devices = group("Admit the devices that send feedback.")


@companies.command("invite")
def invite_company(
    name: str,
    task: Annotated[
        str | None, Option(help="A task whose contract the invitation carries.")
    ] = None,
    gateway: Gateway = GATEWAY_HOME,
    as_json: Json = False,
) -> None:
    """Print an invitation for `fedinspect agent run`. It works once, within 7 days."""
    from fedinspect_operator.client import operating

    with operating(gateway) as operator:
        _print_invitation(operator.invite("company", name, task=task), as_json)


@devices.command("invite")
def invite_device(
    name: str,
    company: Annotated[str, Option(help="Who pays for this device's use of the model.")],
    gateway: Gateway = GATEWAY_HOME,
    as_json: Json = False,
) -> None:
    """Print an invitation for `fedinspect feedback enrol`. It works once, within 7 days."""
    from fedinspect_operator.client import operating

    with operating(gateway) as operator:
        _print_invitation(operator.invite("device", name, company), as_json)


def _print_invitation(invitation: str, as_json: bool) -> None:
    from fedinspect_operator.terminal import print_json

    if as_json:
        print_json({"invitation": invitation})
    else:
        print(invitation)


def _add_common_commands(app: Typer, role: "Role") -> None:
    @app.command("list")
    def list_members(gateway: Gateway = GATEWAY_HOME, as_json: Json = False) -> None:
        """Who is invited, enrolled or revoked."""
        from fedinspect_operator.client import operating
        from fedinspect_operator.terminal import print_json, print_table

        with operating(gateway) as operator:
            members = operator.members(role)
        if as_json:
            return print_json(members)
        return print_table(
            ["Name", "Company", "Status"], ((m.name, m.company, m.status) for m in members)
        )

    @app.command()
    def revoke(name: str, gateway: Gateway = GATEWAY_HOME) -> None:
        """Shut it out at once. What it has earned or owes stands."""
        from fedinspect_operator.client import operating

        with operating(gateway) as operator:
            operator.revoke(role, name)
        print(f"Revoked {name}.")


_add_common_commands(companies, "company")
_add_common_commands(devices, "device")
