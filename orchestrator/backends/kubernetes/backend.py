"""The kubernetes backend."""

import asyncio
import ipaddress
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from orchestrator.backends.base import (
    HOST_IMAGE,
    INSTALLATION_LABEL,
    WORKSPACE_LABEL,
    Inventory,
    NoAnswer,
    Observed,
    SandboxSpec,
)
from orchestrator.backends.kubernetes import dialing, feed, manifest, status
from orchestrator.backends.kubernetes.api import CLAIMS, PODS, POLICIES, Api, Json, Refused
from orchestrator.config import Settings
from orchestrator.errors import (
    ConfigError,
    EngineUnavailable,
    IdentityMismatch,
    ImageUnavailable,
    SandboxFailed,
)
from orchestrator.models.conversations import Check

DEFAULT_EXECUTOR_IMAGE = "sandbox-orchestrator/executor"
# On a namespace that was restored from a backup, it stands for the uid that the original had.
IDENTITY_ANNOTATION = "sandbox-orchestrator/identity"
_REMOVAL_SECONDS = 10
# Its words sound like a failure, and most pods pass through them for a moment.
_WAITING = "waiting for Kubernetes: "
_LOOK_SECONDS = (3, 30)
# Of the refusals with status 403, those that no wait will mend.
_NEVER = ("violates PodSecurity", "RuntimeClass")


def _canary(text: str | None) -> tuple[str, int] | None:
    if not text:
        return None
    address, _, port = text.rpartition(":")
    try:
        if not 0 < int(port) < 65536:
            raise ValueError
        return str(ipaddress.ip_address(address.strip("[]"))), int(port)
    except ValueError:
        raise ConfigError(f"kubernetes_canary is a numeric ADDRESS:PORT, not {text!r}.") from None


class KubernetesBackend:
    name = "kubernetes"
    stop_keeps_files = False
    has_host_image = False

    def __init__(self, api: Api, settings: Settings, installation: str) -> None:
        self.urls: tuple[str, ...] = (api.url,)
        self._api, self._installation, self._timeout = api, installation, settings.engine_timeout
        probing = not settings.kubernetes_allow_unenforced_network_policy
        self._canary = _canary(settings.kubernetes_canary) if probing else None
        canary = "{}:{}".format(*self._canary) if self._canary else manifest.API_SERVER
        self._site = manifest.Site(
            installation,
            settings.executor_image or DEFAULT_EXECUTOR_IMAGE,
            settings.kubernetes_labels,
            unreachable=(canary, manifest.OWN_NODE) if probing else (),
        )
        self._selector = f"{INSTALLATION_LABEL}={installation},{WORKSPACE_LABEL}"
        self._feed = feed.PodFeed(api, self._selector)
        self._dialer = dialing.Dialer(api)
        self._identity = ""
        self._has_policies = api.in_cluster  # There the chart brings them, with a rule that admits us.

    @classmethod
    async def open(cls, settings: Settings, installation: str) -> Self:
        """The service starts even while the API server is down."""
        backend = cls(api := await Api.open(settings), settings, installation)
        with suppress(EngineUnavailable, TimeoutError):
            own = (await asyncio.wait_for(api.call("GET", "/api"), 5)).get("serverAddressByClientCIDRs") or []
            backend.urls += tuple(f"https://{entry['serverAddress']}" for entry in own)
        return backend

    async def identity(self) -> str:
        if not self._identity:
            metadata = (await self._api.call("GET", f"/api/v1/namespaces/{self._api.namespace}"))["metadata"]
            self._identity = metadata.get("annotations", {}).get(IDENTITY_ANNOTATION) or metadata["uid"]
        return self._identity

    async def find_image(self, image: str) -> str | None:
        if image == HOST_IMAGE:
            raise ImageUnavailable("Kubernetes has no image `host`. Name another image.")
        return None

    async def pull_image(self, image: str, progress: Callable[[str], None]) -> str | None:
        return await self.find_image(image)

    async def _ours(self, kind: str, name: str) -> Json | None:
        found = await self._api.find("GET", self._api.path(kind, name))
        return found if status.workspace_of(found, self._installation) else None

    async def create(self, spec: SandboxSpec) -> Observed:
        pod = manifest.pod(spec, self._site)
        self._feed.begin()
        try:
            async with asyncio.timeout(self._timeout):
                await self._ensure_policies()
                if not (spec.new_workspace and await self._make(CLAIMS, manifest.claim(spec, self._site))):
                    await self._check_claim(spec, in_use=False)
        except TimeoutError:
            raise NoAnswer(f"Kubernetes did not answer within {self._timeout:g} s.") from None
        if not (made := await self._make(PODS, pod)):
            raise SandboxFailed(f"There is a pod {spec.name} already.")
        return status.observed(made)

    async def _make(self, kind: str, body: Json) -> Json | None:
        """None if it exists."""
        try:
            return await self._api.call("POST", self._api.path(kind), body)
        except Refused as refusal:
            if refusal.status == 409 and "already exists" in str(refusal):
                return None
            if refusal.status in (400, 422) or any(words in str(refusal) for words in _NEVER):
                raise SandboxFailed(f"The cluster does not accept this sandbox. {refusal}") from None
            raise

    async def _ensure_policies(self) -> None:
        if not self._has_policies:
            for policy in manifest.network_policies():
                try:
                    await self._make(POLICIES, policy)
                except Refused as refusal:
                    if refusal.status != 403:  # If they are not ours to make, the probe has the last word.
                        raise
            self._has_policies = True

    async def _check_claim(self, spec: SandboxSpec, *, in_use: bool) -> None:
        """A claim that is being deleted lasts for as long as the pod that has it."""
        claim = await self._api.find("GET", self._api.path(CLAIMS, spec.workspace_name))
        if not claim or (status.is_deleted(claim) and not in_use):
            raise IdentityMismatch(f"The workspace {spec.workspace_name} is missing: its claim was deleted.")
        if status.workspace_of(claim, self._installation) != spec.workspace_id:
            raise IdentityMismatch(
                f"The workspace {spec.workspace_name} was replaced by another claim of that name."
            )

    async def _checked(self, spec: SandboxSpec, name: str) -> Json | None:
        pod = await self._ours(PODS, name)
        if pod and (difference := status.mismatch(spec, pod)):
            raise IdentityMismatch(f"The sandbox {name} is not the one on record: {difference}.")
        await self._check_claim(spec, in_use=bool(pod and feed.live(pod)))
        return pod

    async def check(self, spec: SandboxSpec, sandbox: Observed | None) -> None:
        if not sandbox:
            await self._check_claim(spec, in_use=False)
        elif not await self._checked(spec, sandbox.name):
            raise EngineUnavailable(f"The sandbox {sandbox.name} has just been removed.")

    async def start(self, spec: SandboxSpec, sandbox: Observed, progress: Callable[[str], None]) -> Observed:
        """Waits for as long as Kubernetes does. The executor listens only once it is isolated."""
        await self._require_canary()
        with self._feed.follow(sandbox.name) as news:
            pod, patience = await self._checked(spec, sandbox.name), _LOOK_SECONDS[0]
            look_at, pause = time.monotonic() + patience, 0.02
            while pod:
                if failure := status.start_failure(spec, pod):
                    self._has_policies &= self._api.in_cluster or not isinstance(failure, status.NotIsolated)
                    raise failure
                wait, note = look_at - time.monotonic(), status.waiting_for(pod)
                if live := feed.live(pod):
                    try:
                        await self._dialer.greet(sandbox.name, live.address)
                    except OSError as error:
                        wait, pause = min(wait, pause), min(pause * 1.3, 2)
                        note = f"the pod's executor does not answer yet: {str(error) or 'timed out'}"
                    else:
                        await self._require_canary()
                        return status.observed(pod)
                if wait <= 0:  # It is stuck, or the watch is.
                    pod, patience = (
                        await self._checked(spec, sandbox.name),
                        min(patience * 2, _LOOK_SECONDS[1]),
                    )
                    look_at = time.monotonic() + patience
                    progress(_WAITING + await self._explain(spec, note))
                    continue
                with suppress(TimeoutError):
                    pod = await asyncio.wait_for(news.get(), wait)
                    if pod and (note := status.waiting_for(pod)):
                        progress(_WAITING + note)
        raise SandboxFailed(f"The pod {sandbox.name} was removed while it started.")

    async def _explain(self, spec: SandboxSpec, note: str) -> str:
        """Only events tell of a pull, a volume that fails to attach, or a claim that nothing provisions."""
        notes = [note]
        for name in (spec.name, spec.workspace_name):
            with suppress(Refused):
                found = await self._api.call(
                    "GET", self._api.path("events"), fieldSelector=f"involvedObject.name={name}"
                )
                notes.append(status.latest_event(found["items"]))
        return (
            "; ".join(one for one in notes if one and (one is note or one not in note))
            or "the pod is pending"
        )

    async def _require_canary(self) -> None:
        """The default one, the API server, is up whenever we hear that a pod runs."""
        if self._canary:
            try:
                (await dialing.connect(*self._canary)).close()
            except OSError as error:
                raise EngineUnavailable(
                    f"No sandbox can show that it is isolated while {self._site.unreachable[0]} is "
                    f"down ({str(error) or 'timed out'}). Check kubernetes_canary."
                ) from None

    async def observe(self, name: str) -> Observed | None:
        return status.observed(pod) if (pod := await self._ours(PODS, name)) else None

    async def inventory(self) -> Inventory:
        pods, claims = (self._api.pages(kind, self._selector) for kind in (PODS, CLAIMS))
        return Inventory(
            [status.observed(pod) async for page in pods for pod in page["items"]],
            {
                claim["metadata"]["labels"][WORKSPACE_LABEL]: claim["metadata"]["name"]
                async for page in claims
                for claim in page["items"]
            },
        )

    async def watch(self, changed: Callable[[str], None]) -> None:
        self._feed.listeners.append(changed)
        try:
            await asyncio.shield(self._feed.begin())
        finally:
            self._feed.listeners.remove(changed)

    async def dial(self, spec: SandboxSpec, sandbox: Observed) -> socket.socket:
        """An address is used again by later pods, so only that of a pod which runs is dialled."""
        if not (live := self._feed.live.get(sandbox.name)) and (pod := await self._ours(PODS, sandbox.name)):
            live = feed.live(pod)
        if not live:
            raise ConnectionRefusedError(f"the pod {sandbox.name} does not run")
        return await self._dialer.dial(sandbox.name, live.address)

    async def disk_outside_workspace(self, sandbox: Observed) -> int:
        """The kubelet counts that, and evicts a pod that passes its limit."""
        return 0

    async def stop(self, sandbox: Observed) -> None:
        raise NotImplementedError("A pod cannot be stopped, only removed.")

    async def remove_sandbox(self, sandbox: Observed) -> list[Check]:
        name, proof = sandbox.name, None
        try:
            with self._feed.follow(name) as news:
                pod = await self._ours(PODS, name)
                if pod and not status.is_deleted(pod):
                    pod = await self._api.delete(PODS, pod)
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(_REMOVAL_SECONDS, self._timeout)):
                        while pod and not status.proof_of_end(pod):
                            pod = await news.get()
            if pod and (proof := status.proof_of_end(pod)):
                await self._api.find("PATCH", self._api.path(PODS, name), manifest.WITHOUT_FINALIZER)
                await self._api.delete(PODS, pod, gracePeriodSeconds=0)
        except Refused as refusal:
            return [
                Check(name=check, ok=False, detail=str(refusal))
                for check in ("sandbox_absent", "processes_gone")
            ]
        return status.removal_checks(name, await self._ours(PODS, name), proof)

    async def remove_workspace(self, workspace_id: str, name: str) -> None:
        deadline, pause = time.monotonic() + min(_REMOVAL_SECONDS, self._timeout), 0.01
        while (claim := await self._ours(CLAIMS, name)) and claim["metadata"]["labels"][
            WORKSPACE_LABEL
        ] == workspace_id:
            if not status.is_deleted(claim):
                await self._api.delete(CLAIMS, claim)
            elif time.monotonic() > deadline:
                holders = ", ".join(claim["metadata"].get("finalizers", []))
                raise EngineUnavailable(f"The claim {name} is being deleted, and waits for {holders}.")
            await asyncio.sleep(pause := pause * 1.5)

    async def diagnose(self) -> list[Check]:
        try:
            version = (await self._api.call("GET", "/version"))["gitVersion"]
            place = f"namespace {self._api.namespace} (identity {await self.identity()})"
        except EngineUnavailable as error:
            return [Check(name="engine", ok=False, detail=str(error))]
        way = "pod addresses" if self._api.in_cluster else "port-forward"
        probing = bool(self._site.unreachable)
        return [
            Check(
                name="engine", ok=True, detail=f"Kubernetes {version} at {self._api.url}, {place}, by {way}"
            ),
            Check(
                name="isolation",
                ok=probing,
                detail="each pod must fail to reach its node and a canary"
                if probing
                else "not checked, as kubernetes_allow_unenforced_network_policy is set",
            ),
            Check(
                name="processes_limit",
                ok=True,
                detail="not the profile's: the kubelet's podPidsLimit, if set",
            ),
        ]

    async def close(self) -> None:
        for part in (self._feed, self._dialer, self._api):
            await part.close()
