"""Versioned secrets. Retired values are kept, encrypted, so that they go on being masked."""

import asyncio
import json
import time
from collections import defaultdict
from dataclasses import dataclass, field

from sqlalchemy import Connection, insert, select, update

from orchestrator.errors import Forbidden, InvalidRequest, SecretNotFound
from orchestrator.models.secrets import Grant, Secret, SecretStored, SecretUpdate, SecretVersion
from orchestrator.secrets.cipher import Cipher
from orchestrator.secrets.masking import Masker, check_maskable
from orchestrator.store.catalog import Catalog, Rows
from orchestrator.store.database import Store
from orchestrator.store.tables import grants, secrets


@dataclass(frozen=True)
class Version:
    name: str
    number: int
    value: str = field(repr=False)
    hosts: tuple[str, ...] | None
    created_at: float
    expires_at: float | None
    revoked_at: float | None

    @property
    def expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= time.time()


class Vault:
    def __init__(self, store: Store, catalog: Catalog, cipher: Cipher) -> None:
        self._store, self._catalog, self._cipher = store, catalog, cipher
        self._versions: dict[tuple[str, int], Version] = {}
        self.latest: dict[str, Version] = {}
        self.masker = Masker()
        self._gathering: asyncio.Task[None] | None = None
        self._since_gathering: list[tuple[str, str]] = []
        catalog.mirror(secrets, self._apply)

    def _apply(self, rows: Rows) -> None:
        new = []
        for row in rows:
            value = self._cipher.open(row.sealed, f"secret {row.name} {row.version}").decode()
            hosts = json.loads(row.hosts)
            version = Version(
                row.name,
                row.version,
                value,
                hosts and tuple(hosts),
                row.created_at,
                row.expires_at,
                row.revoked_at,
            )
            if (row.name, row.version) not in self._versions:
                new.append((row.name, value))
            self._versions[row.name, row.version] = version
            if row.version >= self.latest.get(row.name, version).number:
                self.latest[row.name] = version
        if new:
            self.masker = self.masker.extended(new)
            if self._gathering:
                self._since_gathering += new
            elif self.masker.is_scattered:
                self._gathering = asyncio.create_task(self._gather(self.masker))

    async def _gather(self, masker: Masker) -> None:
        try:
            gathered = await asyncio.to_thread(masker.gathered)
            self.masker = gathered.extended(self._since_gathering)
        finally:
            self._gathering, self._since_gathering = None, []

    def is_revoked(self, name: str, number: int) -> bool:
        version = self._versions.get((name, number))
        return version is None or version.revoked_at is not None

    async def put(self, name: str, change: SecretUpdate, *, rotate_only: bool = False) -> SecretStored:
        value = change.value.get_secret_value()
        check_maskable(value)
        expires_at = change.expires_at.timestamp() if change.expires_at else None
        if expires_at is not None and not time.time() < expires_at < 2.5e11:
            raise InvalidRequest("expires_at must be in the future. To end a secret now, revoke it.")
        newest = select(secrets).where(secrets.c.name == name).order_by(secrets.c.version.desc()).limit(1)

        def add(db: Connection, revision: int) -> int:
            before = db.execute(newest).first()
            if rotate_only and (not before or before.revoked_at):
                raise Forbidden(
                    f"{name} is not in force. Only an admin may create it, or undo its revocation."
                )
            number = before.version + 1 if before else 1
            keep_hosts = before and "hosts" not in change.model_fields_set
            row = insert(secrets).values(
                name=name,
                version=number,
                sealed=self._cipher.seal(value.encode(), f"secret {name} {number}"),
                hosts=before.hosts if before and keep_hosts else json.dumps(change.hosts),
                created_at=time.time(),
                expires_at=expires_at,
                revision=revision,
            )
            db.execute(row)
            return number

        return SecretStored(name=name, version=await self._catalog.change(add))

    async def revoke(self, name: str) -> None:
        self._require(name)
        in_force = update(secrets).where(secrets.c.name == name, secrets.c.revoked_at.is_(None))

        def end(db: Connection, revision: int) -> None:
            db.execute(in_force.values(revoked_at=time.time(), revision=revision))

        await self._catalog.change(end)

    def _require(self, name: str) -> Version:
        if name not in self.latest:
            raise SecretNotFound(f"There is no secret {name}. `sandboxctl secret ls` lists them.")
        return self.latest[name]

    def summaries(self) -> list[Secret]:
        return [_describe([version], {}) for _, version in sorted(self.latest.items())]

    async def audit(self, name: str) -> Secret:
        versions = [self._versions[name, number + 1] for number in range(self._require(name).number)]
        query = select(grants).where(grants.c.secret == name).order_by(grants.c.granted_at)
        received = defaultdict(list)
        for row in await self._store.read(lambda db: db.execute(query).mappings().all()):
            shown = {key: row[key] for key in Grant.model_fields} | {"conversation": row["conversation_id"]}
            if row["placeholder"]:
                # The proxy stops using a value at once. A sandbox has a real one until it is gone.
                ends = [end for end in (row["ended_at"], self._end_of(name, row["version"])) if end]
                shown["ended_at"] = max(min(ends), row["granted_at"]) if ends else None
            received[row["version"]].append(Grant.model_validate(shown))
        return _describe(versions, received)

    def _end_of(self, name: str, number: int) -> float | None:
        """When that version stopped being the one in force."""
        if (version := self._versions.get((name, number))) is None:
            return None
        successor = self._versions.get((name, number + 1))
        ends = (
            version.revoked_at,
            version.expired and version.expires_at,
            successor and successor.created_at,
        )
        return min((end for end in ends if end), default=None)


def _describe(versions: list[Version], received: dict[int, list[Grant]]) -> Secret:
    latest = versions[-1]
    return Secret(
        name=latest.name,
        version=latest.number,
        hosts=list(latest.hosts) if latest.hosts else None,
        revoked=latest.revoked_at is not None,
        versions=[
            SecretVersion.model_validate(
                {
                    "version": v.number,
                    "created_at": v.created_at,
                    "expires_at": v.expires_at,
                    "revoked_at": v.revoked_at,
                    "grants": received.get(v.number, []),
                }
            )
            for v in versions
        ],
    )
