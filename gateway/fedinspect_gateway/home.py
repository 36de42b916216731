"""The folder that holds everything a gateway knows."""

import hashlib
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import sqlalchemy as sql
import yaml

from fedinspect.locking import claim
from fedinspect.storage import DRAFT, write_whole
from fedinspect_gateway import access
from fedinspect_gateway.authority import Authority, stored_key
from fedinspect_gateway.blobs import Blobs
from fedinspect_gateway.database import open_database
from fedinspect_proto.envelopes import PrivateKey


@dataclass(frozen=True)
class Home:
    folder: Path
    authority: Authority
    signing_key: PrivateKey
    database: sql.Engine
    operator_token: str
    metrics_token: str

    @property
    def uploads(self) -> Blobs:
        """The operator's files, on their way to a task."""
        return Blobs(self.folder / "uploads")

    def blobs_of(self, task: str) -> Blobs:
        # Some file systems would take two names that differ in case for one.
        return Blobs(self.folder / "blobs" / hashlib.sha256(task.encode()).hexdigest()[:32])

    def announce(self, url: str, grpc_port: int) -> None:
        """Leave what the operator's commands and Prometheus need to reach this gateway."""
        operator = access.Access(
            url=url,
            grpc_port=grpc_port,
            authority=self.authority.certificate,
            token=self.operator_token,
        )
        write_whole(self.folder / access.FILE_NAME, operator.model_dump_json(indent=2).encode())
        scrape = {
            "job_name": "fedinspect",
            "scheme": "https",
            "tls_config": {"ca_file": "authority.pem"},
            "authorization": {"credentials_file": "metrics.token"},
            "static_configs": [{"targets": [urlsplit(url).netloc]}],
        }
        write_whole(
            self.folder / "prometheus.yml", yaml.dump({"scrape_configs": [scrape]}).encode()
        )


@contextmanager
def open_home(folder: Path) -> Iterator[Home]:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with claim(folder, "gateway"):
        shutil.rmtree(folder / "uploads", ignore_errors=True)
        for part in ("blobs", "uploads"):
            Blobs(folder / part).create()
        for leftover in folder.glob(f"blobs/*/{DRAFT}*"):
            leftover.unlink()
        (folder / "gateway.db").touch(mode=0o600)
        home = Home(
            folder.absolute(),
            Authority.open(folder / "authority.key", folder / "authority.pem"),
            stored_key(folder / "signing.key"),
            open_database(folder / "gateway.db"),
            _stored_token(folder / "operator.token"),
            _stored_token(folder / "metrics.token"),
        )
        try:
            yield home
        finally:
            home.database.dispose()


def _stored_token(path: Path) -> str:
    if not path.exists():
        write_whole(path, secrets.token_urlsafe().encode())
    return path.read_text().strip()
