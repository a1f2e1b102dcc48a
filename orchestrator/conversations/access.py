"""What a conversation may have right now, of secrets and network, and the record of what it was given."""

import time
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, func, insert, select, update

from action_executor.protocol import TRUST_FILE
from orchestrator.conversations.context import Context
from orchestrator.conversations.ledger import Change, Ledger
from orchestrator.conversations.record import Box, Record
from orchestrator.egress.environment import sandbox_environment
from orchestrator.egress.rules import PUBLIC, Binding, Rules
from orchestrator.errors import SecretUnavailable
from orchestrator.models.profiles import Profile
from orchestrator.secrets.vault import Vault, Version
from orchestrator.store.tables import grants


class Share(NamedTuple):
    secret: str
    version: int
    placeholder: bool


class Entitlement(NamedTuple):
    rules: Rules
    environment: dict[str, str]
    trust: str | None
    """The certificates that the environment refers to."""
    secrets: dict[str, str]
    shares: list[Share]
    withheld: list[str]
    problem: str | None
    """Why no action may run: a secret is missing or has expired."""
    real: frozenset[str]
    """The secrets whose real value the sandbox may hold."""
    revision: int
    good_until: float


def why_unusable(profile: str, name: str, version: Version | None) -> str | None:
    if version and not version.revoked_at and not version.expired:
        return None
    how = "does not exist" if not version else "is revoked" if version.revoked_at else "has expired"
    return (
        f"Profile {profile} names the secret {name}, which {how}. "
        f"Give it a value with `sandboxctl secret set {name}`, or take it out of the profile."
    )


def require_secrets(name: str, profile: Profile, vault: Vault) -> None:
    for secret in profile.secret_names().values():
        if problem := why_unusable(name, secret, vault.latest.get(secret)):
            raise SecretUnavailable(problem)


class Access:
    def __init__(self, context: Context, ledger: Ledger) -> None:
        self._context, self._ledger = context, ledger
        self._cached: tuple[Record, Entitlement] | None = None

    def current(self) -> Entitlement:
        record = self._ledger.record
        if self._cached and self._cached[0] is record:
            known = self._cached[1]
            if known.revision == self._context.catalog.revision and time.time() < known.good_until:
                return known
        self._cached = record, self._derive(record)
        return self._cached[1]

    def _derive(self, record: Record) -> Entitlement:
        context = self._context
        profile = context.profiles.by_name.get(record.profile) or Profile()
        secrets, shares, withheld, bindings, real, problem = {}, [], [], {}, set(), None
        good_until = float("inf")
        for variable, name in profile.secret_names().items():
            version = context.vault.latest.get(name)
            unusable = why_unusable(record.profile, name, version)
            given = version.value if version else ""
            if version and version.hosts:
                given = "sbx-placeholder-" + context.cipher.digest(
                    f"placeholder {record.key} {name}".encode()
                )
                bindings[name] = Binding(
                    name, version.number, given, None if unusable else version.value, version.hosts
                )
            else:
                real.add(name)
            if version and not unusable:
                secrets[variable] = given
                shares.append(Share(name, version.number, bool(version.hosts)))
                good_until = min(good_until, version.expires_at or good_until)
            else:
                withheld.append(variable)
                # A revocation must not stop the conversations that are under way. Observations tell of it.
                problem = problem if version and version.revoked_at else unusable
        direct = record.placement.direct_network
        # Bound secrets send a direct sandbox's tools to the proxy, which must not cost them the internet.
        allow = (*profile.network.allow, *record.terms.allow, *([PUBLIC] if direct else []))
        rules = Rules(record.profile, allow, tuple(bindings.values()), context.vault.masker)
        environment = sandbox_environment(rules, direct=direct, own_roots=bool(context.proxy.operator_roots))
        return Entitlement(
            rules,
            environment | profile.env,
            context.proxy.trust if TRUST_FILE in environment.values() else None,
            secrets,
            shares,
            withheld,
            problem,
            frozenset(real),
            context.catalog.revision,
            good_until,
        )

    def overreach(self, box: Box) -> str | None:
        """Why this sandbox holds a value that it may no longer have."""
        for name, number in box.values.items():
            if self._context.vault.is_revoked(name, number):
                return f"it held the secret {name}, which was revoked"
            if name not in self.current().real:
                return f"it held the secret {name}, whose value its profile no longer gives it"
        return None

    async def grant(self, shares: Iterable[Share], cause: int | None) -> None:
        """Commits that the current sandbox gets these. Call it before any of them leaves."""
        if not _news(self._ledger.record.sandbox, shares):
            return
        async with self._ledger.change() as change:
            for share in _news(change.before.sandbox, shares):
                _grant(change, share, cause)

    async def end_lapsed_grants(self) -> None:
        """Records the end of each placeholder whose secret the profile no longer has."""
        if not self._lapsed(self._ledger.record):
            return
        async with self._ledger.change() as change:
            for name in self._lapsed(change.before):
                box = change.record.sandbox
                assert box
                del box.placeholders[name]
                only = (grants.c.secret == name, grants.c.placeholder)
                change.jobs.append(partial(_end_grants, change.before.key, box.generation, only=only))

    def _lapsed(self, record: Record) -> set[str]:
        if not (record.sandbox and record.sandbox.placeholders):
            return set()
        return record.sandbox.placeholders.keys() - {b.secret for b in self.current().rules.bindings}


def _held(box: Box, share: Share) -> dict[str, int]:
    return box.placeholders if share.placeholder else box.values


def _news(box: Box | None, shares: Iterable[Share]) -> list[Share]:
    return [share for share in shares if box and _held(box, share).get(share.secret, 0) < share.version]


def _grant(change: Change, share: Share, cause: int | None) -> None:
    record = change.record
    assert record.sandbox
    _held(record.sandbox, share)[share.secret] = share.version
    data = share._asdict() | {"generation": record.sandbox.generation}
    seq = change.append("grant", "orchestrator", data, cause)
    row = insert(grants).values(
        conversation=record.key, conversation_id=record.id, seq=seq, granted_at=time.time(), **data
    )
    change.jobs.append(lambda db: db.execute(row))


def end_grants(change: Change, box: Box) -> None:
    if box.values or box.placeholders:
        change.jobs.append(partial(_end_grants, change.before.key, box.generation))


def _end_grants(key: str, generation: int, db: Connection, only: Iterable[ColumnElement[bool]] = ()) -> None:
    of_box = (
        (grants.c.conversation == key) & (grants.c.generation == generation) & grants.c.ended_at.is_(None)
    )
    db.execute(update(grants).where(of_box, *only).values(ended_at=time.time()))


_COUNT = select(func.count(), func.count(grants.c.ended_at))


def count_grants(key: str, db: Connection) -> tuple[int, int]:
    """How many there were, and how many of them have ended."""
    total, ended = db.execute(_COUNT.where(grants.c.conversation == key)).one()
    return total, ended
