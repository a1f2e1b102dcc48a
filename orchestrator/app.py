"""Puts the service together. The one place that knows every part."""

import asyncio
import gc
import logging
import socket
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from types import FrameType

import uvicorn
import uvloop
from sqlalchemy import Connection, select, update
from starlette.types import ASGIApp

from orchestrator import locations, logs, process, state_dir
from orchestrator.api.application import build
from orchestrator.api.gate import Gate
from orchestrator.api.services import Services
from orchestrator.backends.choose import open_backend
from orchestrator.config import Settings
from orchestrator.conversations.context import Context
from orchestrator.conversations.disk import DiskWatch
from orchestrator.conversations.gauges import Gauges
from orchestrator.conversations.images import Images
from orchestrator.conversations.own_addresses import OwnAddresses
from orchestrator.conversations.pool import Pools
from orchestrator.conversations.profiles import Profiles
from orchestrator.conversations.record import Record
from orchestrator.conversations.registry import Registry
from orchestrator.conversations.seeding import shelf
from orchestrator.conversations.service import Conversations
from orchestrator.conversations.sweep import Sweeper
from orchestrator.egress.authority import Authority
from orchestrator.egress.proxy import Proxy
from orchestrator.errors import ConfigError, StoreUnavailable
from orchestrator.hooks.chain import Hooks
from orchestrator.hooks.webhooks import Webhooks
from orchestrator.secrets.api_keys import ApiKeys
from orchestrator.secrets.cipher import Cipher, MasterKey
from orchestrator.secrets.vault import Vault
from orchestrator.store import database, schema, tables
from orchestrator.store.catalog import Catalog
from orchestrator.store.database import Store
from orchestrator.store.lease import Lease
from orchestrator.telemetry import Telemetry
from orchestrator.triggers.courier import Courier
from orchestrator.triggers.cron import Cron
from orchestrator.triggers.heartbeat import Heartbeats
from orchestrator.triggers.schedules import Schedules

logger = logging.getLogger(__name__)


def serve(settings: Settings) -> None:
    """Blocks until a signal, or until idle if so set. Raises ConfigError if it cannot start."""
    formatter = logs.configure(as_json=settings.log_format == "json")
    process.prepare()
    url = settings.database_url.get_secret_value() if settings.database_url else None
    store = database.connect(url, settings.state_dir)
    with ExitStack() as stack:
        try:
            settings.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            stack.enter_context(
                state_dir.locked(settings.state_dir / locations.LOCK_FILE, shared=store.shared)
            )
            if not store.shared:
                (address := settings.state_dir / locations.ADDRESS_FILE).unlink(missing_ok=True)
                stack.callback(address.unlink, missing_ok=True)
                stack.enter_context(state_dir.locked(Path(f"{store.engine.url.database}.lock")))
                Path(str(store.engine.url.database)).touch(0o600)
        except OSError as error:
            raise ConfigError(
                f"Cannot keep state in {error.filename}: {error.strerror}. Choose another --state-dir."
            ) from None
        listener = stack.enter_context(_listen(settings))
        stack.callback(store.close)
        with suppress(KeyboardInterrupt):
            uvloop.run(_run(settings, store, listener, formatter))


def _listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise ConfigError(
            f"Cannot listen on {settings.host}, port {settings.port}: {error.strerror}."
        ) from None


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


async def _authority(store: Store, cipher: Cipher) -> Authority:
    column = tables.installation.c.authority
    while not (sealed := await store.read(lambda db: db.scalar(select(column)))):
        first = update(tables.installation).where(column.is_(None))
        await store.write(
            partial(
                Connection.execute,
                statement=first.values(authority=cipher.seal(Authority.generate(), "authority")),
            )
        )
    return Authority(cipher.open(sealed, "authority"))


def _backend_in_use(db: Connection) -> str | None:
    """An engine that is down just now must not move its conversations' service to another backend."""
    record = db.scalar(
        select(tables.conversations.c.record).where(tables.conversations.c.due_at == 0).limit(1)
    )
    return Record.model_validate_json(record).backend if record else None


def _telemetry(settings: Settings, stack: AsyncExitStack) -> tuple[Telemetry, Callable[[ASGIApp], ASGIApp]]:
    """And what to put around the API."""
    if not settings.otlp_endpoint:
        return Telemetry(), lambda app: app
    try:
        from orchestrator import tracing
    except ImportError:
        raise ConfigError("otlp_endpoint needs: pip install 'sandbox-orchestrator[otel]'") from None
    exporter = stack.enter_context(closing(tracing.Exporter(settings.otlp_endpoint)))
    return Telemetry(exporter), tracing.joining_callers


async def _assemble(
    settings: Settings, store: Store, url: str, telemetry: Telemetry, stack: AsyncExitStack
) -> tuple[Services, Pools, OwnAddresses]:
    folder = settings.state_dir
    installation = await store.write(
        partial(schema.prepare, suggested_id=state_dir.remembered_installation(folder))
    )
    state_dir.remember_installation(folder, installation)
    master_key = MasterKey(settings, store)
    cipher = await master_key.unlock()
    authority = await _authority(store, cipher)
    catalog = Catalog(store)
    vault, profiles = Vault(store, catalog, cipher), Profiles(settings, catalog)
    keys = ApiKeys(
        catalog, settings.api_key.get_secret_value() if settings.api_key else state_dir.operator_key(folder)
    )
    await catalog.load()

    kept = None if settings.backend else await store.read(_backend_in_use)
    backend, reason = await open_backend(
        settings.model_copy(update={"backend": settings.backend or kept}), installation
    )
    reason = f"{kept}, where its live conversations are" if kept else reason
    stack.push_async_callback(backend.close)

    lease = Lease(store, settings.advertise_url or url, settings.lease_seconds)
    database_url = store.engine.url.render_as_string() if store.shared else None
    own = OwnAddresses(lease, [u for u in (url, settings.url, database_url, *backend.urls) if u])
    await own.resolve()
    context = Context(
        settings=settings,
        store=store,
        catalog=catalog,
        lease=lease,
        cipher=cipher,
        vault=vault,
        profiles=profiles,
        backend=backend,
        images=Images(backend),
        proxy=Proxy(authority, is_own=own),
        webhooks=(webhooks := Webhooks(vault)),
        hooks=Hooks(webhooks),
        running_actions=asyncio.Semaphore(settings.max_running_actions),
        telemetry=telemetry,
    )
    registry = Registry(context)
    pools = Pools(context, registry)
    telemetry.registry.register(Gauges(context, registry, pools))
    conversations = Conversations(context, registry, pools)
    services = Services(
        context,
        conversations,
        registry,
        Sweeper(context, registry),
        Schedules(context, conversations),
        keys,
        master_key,
        installation,
        reason,
    )
    return services, pools, own


class _Server(uvicorn.Server):
    def __init__(self, app: ASGIApp, registry: Registry) -> None:
        config = uvicorn.Config(
            app,
            http="httptools",
            lifespan="off",
            ws="websockets-sansio",
            ws_per_message_deflate=False,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=1,
        )
        super().__init__(config)
        self._registry = registry

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike uvicorn's own, it does not raise the signal again, which would leave the store unclosed."""
        self.force_exit, self.should_exit = self.should_exit, True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Requests that wait on a conversation are first told to come again."""
        for server in self.servers:
            server.close()
        await self._registry.close()
        logging.getLogger("uvicorn.error").disabled = True  # It reports each stream that it cuts.
        await super().shutdown(sockets)


async def _run(settings: Settings, store: Store, listener: socket.socket, formatter: logs.Formatter) -> None:
    url = _url(listener)
    async with AsyncExitStack() as stack:
        telemetry, traced = _telemetry(settings, stack)
        try:
            services, pools, own = await _assemble(settings, store, url, telemetry, stack)
            context, registry = services.context, services.registry
            formatter.mask = lambda text: context.vault.masker.mask_text(text)
            await context.lease.acquire()
            await registry.adopt_due()
        except StoreUnavailable as error:
            raise ConfigError(f"Cannot open the store, so nothing was touched. {error}") from None

        def changed(key: str) -> None:
            if held := registry.by_key.get(key):
                held.link.doubt()

        gate = build(services)
        server = _Server(traced(gate), registry)
        # A chore that fails takes the process with it, and a restart recovers.
        async with asyncio.TaskGroup() as group:
            filling = group.create_task(pools.keep_filled())
            chores = [
                registry.keep_adopting(),
                context.backend.watch(changed),
                services.sweeper.keep_sweeping(),
                DiskWatch(context, registry).keep_watching(),
                own.keep_resolving(),
                Heartbeats(context, registry).keep_beating(),
                Cron(
                    context, registry, services.conversations, services.keys, services.schedules
                ).keep_firing(),
                Courier(context, registry).keep_delivering(),
                shelf(context).keep_tidy(settings.sweep_interval),
                *([registry.keep_lease()] if store.shared else []),
                *(
                    [_exit_when_idle(server, gate, services, pools, filling)]
                    if settings.exit_when_idle
                    else []
                ),
            ]
            tasks = [filling, *map(group.create_task, chores)]
            gc.freeze()
            state_dir.announce(settings.state_dir, url)
            logger.info("listening on %s; backend: %s", url, services.backend_reason)
            await server.serve([listener])
            for task in tasks:
                task.cancel()


async def _exit_when_idle(
    server: _Server, gate: Gate, services: Services, pools: Pools, filling: asyncio.Task[None]
) -> None:
    seconds = services.context.settings.exit_when_idle or 0
    while gate.open_requests or time.monotonic() - gate.used_at < seconds:
        await asyncio.sleep(min(seconds / 4, 5))
        if services.schedules.pending or any(held.record.id for held in services.registry.by_key.values()):
            gate.used_at = time.monotonic()
    logger.info("exiting, after %g s with no client and no conversation", seconds)
    filling.cancel()
    await pools.drain()
    server.should_exit = True
