"""The HTTPS port: enrolment for the invited, metrics for Prometheus, the rest for the operator."""

import logging
import secrets
from functools import partial
from typing import cast

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import ValidationError
from pydantic_core import to_json

from fedinspect.contract import Contract
from fedinspect.errors import InputError, explain
from fedinspect.task import checked_name
from fedinspect_gateway import ledger
from fedinspect_gateway.contributions import contributions_of
from fedinspect_gateway.parts import Parts
from fedinspect_gateway.relay import relay
from fedinspect_gateway.rounds import Cancelled, Left
from fedinspect_gateway.runner import Runner
from fedinspect_gateway.schemas import Invitee, Publication
from fedinspect_proto import enrolment
from fedinspect_proto.enrolment import Admission, Application, Invitation, Role
from fedinspect_proto.envelopes import load_public, public_pem
from fedinspect_proto.errors import ProtocolError
from fedinspect_proto.feedback import WEBSOCKET_PATH

MAX_BODY_BYTES = 2 << 20
MAX_VALIDATION_BYTES = 64 << 30

log = logging.getLogger(__name__)


class Api:
    def __init__(self, parts: Parts, url: str, grpc_port: int) -> None:
        self.parts, self.url, self.grpc_port = parts, url, grpc_port

    def application(self, broker_port: int) -> web.Application:
        app = web.Application(middlewares=[self.guard], client_max_size=MAX_BODY_BYTES)
        task, members = "/api/v1/tasks/{task}", "/api/v1/members/{role:company|device}"
        app.add_routes(
            [
                web.post(enrolment.ROUTE, self.enrol),
                web.get(WEBSOCKET_PATH, partial(relay, broker_port)),
                web.get("/metrics", self.metrics),
                web.get(members, self.members),
                web.post(members, self.invite),
                web.delete(members + "/{name}", self.revoke),
                web.post("/api/v1/validation-sets", self.add_validation),
                web.get("/api/v1/tasks", self.tasks),
                web.post("/api/v1/tasks", self.publish),
                web.get(task, self.status),
                web.get(task + "/watch", self.watch),
                web.post(task + "/cancel", self.cancel),
                web.get(task + "/model", self.model),
                web.get(task + "/contributions", self.contributions),
                web.get(task + "/settlement", self.settle),
                web.post(task + "/settlement", self.settle),
            ]
        )
        return app

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """A route is the operator's unless it is named here. These two check their own callers."""
        if request.path not in (enrolment.ROUTE, WEBSOCKET_PATH):
            home = self.parts.home
            token = home.metrics_token if request.path == "/metrics" else home.operator_token
            given = request.headers.get("Authorization", "").encode(errors="replace")
            if not secrets.compare_digest(given, f"Bearer {token}".encode()):
                raise web.HTTPUnauthorized(text="the gateway does not know this token")
        try:
            return await handler(request)
        except (InputError, ProtocolError) as error:
            raise web.HTTPBadRequest(text=str(error)) from None
        except ValidationError as error:
            raise web.HTTPBadRequest(text=explain(error)) from None
        except ConnectionError:
            return web.Response(status=499)  # the caller has gone
        except OSError as error:
            raise web.HTTPInsufficientStorage(text=f"the gateway failed: {error}") from None

    async def enrol(self, request: web.Request) -> web.Response:
        envelope, home = await request.read(), self.parts.home
        application = Application.verified(envelope, Application.unverified(envelope).public_key)
        key = load_public(application.public_key)
        member, password = self.parts.roster.admit(application.token, public_pem(key))
        log.info("the %s %s enrolled", member.role, member.name)
        is_company = member.role == "company"
        return _json(
            Admission(
                name=member.name,
                signing_key=public_pem(home.signing_key.public_key()),
                grpc_port=self.grpc_port,
                certificate=home.authority.for_company(member.name, key) if is_company else "",
                password="" if is_company else password,
            )
        )

    async def metrics(self, _: web.Request) -> web.Response:
        body = generate_latest(self.parts.metrics.registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def members(self, request: web.Request) -> web.Response:
        return _json(self.parts.roster.standings(_role(request)))

    async def invite(self, request: web.Request) -> web.Response:
        invitee, role = Invitee.model_validate_json(await request.read()), _role(request)
        contract = self.parts.tasks[invitee.task].contract_digest if invitee.task else None
        invitation = Invitation(
            url=self.url,
            authority=self.parts.home.authority.certificate,
            token=self.parts.roster.invite(role, invitee.name, invitee.company or invitee.name),
            role=role,
            task=invitee.task,
            contract=contract,
        )
        return _json(invitation.encoded())

    async def revoke(self, request: web.Request) -> web.Response:
        role, name = _role(request), request.match_info["name"]
        self.parts.roster.revoke(role, name)
        if role == "company":
            for runner in self.parts.tasks.runners.values():
                runner.handle(Left(name))
        return _json(None)

    async def add_validation(self, request: web.Request) -> web.Response:
        blobs = self.parts.home.blobs
        async with blobs.receiving(request.content.iter_any(), MAX_VALIDATION_BYTES) as arrival:
            blobs.keep(arrival)
        return _json(arrival.digest)

    async def tasks(self, _: web.Request) -> web.Response:
        return _json([runner.status() for runner in self.parts.tasks.runners.values()])

    async def publish(self, request: web.Request) -> web.Response:
        asked = Publication.model_validate_json(await request.read())
        if not self.parts.home.blobs.path(asked.validation).exists():
            raise InputError("upload the validation set first")
        contract = Contract(task=asked.task, validation=asked.validation, continues=asked.continues)
        runner = await self.parts.tasks.publish(contract, list(map(checked_name, asked.expected)))
        return _json(runner.status())

    async def status(self, request: web.Request) -> web.Response:
        return _json(self._runner(request).status())

    async def watch(self, request: web.Request) -> web.StreamResponse:
        """A line of JSON at each change, until the task ends."""
        runner = self._runner(request)
        response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
        await response.prepare(request)
        async for state in runner.changes():
            await response.write(to_json(runner.status()) + b"\n")
            if state.finished or state.cancelled:
                break
        return response

    async def cancel(self, request: web.Request) -> web.Response:
        self._runner(request).handle(Cancelled())
        return await self.status(request)

    async def model(self, request: web.Request) -> web.FileResponse:
        runner = self._runner(request)
        if runner.state.release is None:
            raise InputError(f"{runner.task.name} has not released a model")
        return web.FileResponse(self.parts.home.blobs.path(runner.state.release.blob))

    async def contributions(self, request: web.Request) -> web.Response:
        return _json(contributions_of(self._runner(request).state))

    async def settle(self, request: web.Request) -> web.Response:
        runner, close = self._runner(request), request.method == "POST"
        earned = contributions_of(runner.state)
        return _json(ledger.settle(self.parts.home.database, runner.task, earned, close))

    def _runner(self, request: web.Request) -> Runner:
        return self.parts.tasks[request.match_info["task"]]


def _role(request: web.Request) -> Role:
    return cast(Role, request.match_info["role"])


def _json(value: object) -> web.Response:
    return web.Response(body=to_json(value), content_type="application/json")
