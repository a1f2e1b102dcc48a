"""Calls to the API server, as plain JSON over the official client's credentials and transport."""

import asyncio
import json
import os
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlencode

import aiohttp
from kubernetes.aio import config
from kubernetes.aio.client import Configuration
from kubernetes.aio.client.rest import RESTClientObject
from yaml import YAMLError

from orchestrator.backends.base import NoAnswer
from orchestrator.config import Settings
from orchestrator.errors import ConfigError, EngineUnavailable

Json = dict[str, Any]
PODS, CLAIMS, POLICIES = "pods", "persistentvolumeclaims", "networkpolicies"

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_PAGE = 250
_CREDENTIALS_SECONDS = 60
_WATCH_SECONDS = 240


class Refused(EngineUnavailable):
    """The API server answered with an error. Unless a caller knows better, that is for now."""

    status = 0


class Api:
    def __init__(self, configuration: Configuration, loader: Any, namespace: str, timeout: float) -> None:
        self._configuration, self._loader, self._timeout = configuration, loader, timeout
        self._rest = RESTClientObject(configuration)
        self._renew_at = time.monotonic() + _CREDENTIALS_SECONDS
        self.namespace, self.url, self.in_cluster = namespace, str(configuration.host), loader is None

    @classmethod
    async def open(cls, settings: Settings) -> Self:
        """Nothing is dialled yet."""
        # No cap on connections: a removal must never wait behind creates or port-forwards.
        configuration = Configuration(connection_pool_maxsize=0, client_session_kwargs={"trust_env": False})
        path, context, loader = settings.kubernetes_config, settings.kubernetes_context, None
        try:
            if not (path or context or os.environ.get("KUBECONFIG")) and _OWN_NAMESPACE.exists():
                config.load_incluster_config(configuration)  # type: ignore[no-untyped-call]
                namespace = _OWN_NAMESPACE.read_text()
            else:
                loader = await config.load_kube_config(  # type: ignore[no-untyped-call]
                    path and str(path), context, configuration
                )
                namespace = loader.current_context["context"].get("namespace", "default")
            return cls(
                configuration, loader, settings.kubernetes_namespace or namespace, settings.engine_timeout
            )
        except (config.ConfigException, OSError, YAMLError, TypeError) as error:
            raise ConfigError(
                f"Cannot use the kubeconfig {path or config.KUBE_CONFIG_DEFAULT_LOCATION} ({error}). "
                "Check the settings kubernetes_config and kubernetes_context."
            ) from None

    def path(self, kind: str, name: str = "") -> str:
        group = "apis/networking.k8s.io" if kind == POLICIES else "api"
        return f"/{group}/v1/namespaces/{self.namespace}/{kind}/{name}".rstrip("/")

    async def _headers(self) -> dict[str, str]:
        if self._loader and time.monotonic() > self._renew_at:  # A plugin's credentials expire.
            self._renew_at = time.monotonic() + _CREDENTIALS_SECONDS
            await self._loader.load_and_set(self._configuration)
            if certificate := self._configuration.cert_file:
                self._rest.ssl_context.load_cert_chain(certificate, self._configuration.key_file)
        token = await self._configuration.get_api_key_with_prefix("BearerToken")
        return {"Authorization": token.strip()} if token else {}

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            why = getattr(error, "strerror", None) or error
            raise EngineUnavailable(f"No Kubernetes API server answers at {self.url} ({why}).") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            why = str(error) or "timed out"
            raise NoAnswer(f"The Kubernetes API server at {self.url} did not answer ({why}).") from None

    async def _send(
        self, method: str, path: str, query: Json, body: object, seconds: float
    ) -> aiohttp.ClientResponse:
        kind = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        reply = await self._rest.request(  # type: ignore[no-untyped-call]
            method,
            f"{self.url}{path}?{urlencode(query)}",
            await self._headers() | {"Content-Type": kind},
            body,
            _request_timeout=aiohttp.ClientTimeout(total=seconds, sock_connect=self._timeout / 6),
        )
        response: aiohttp.ClientResponse = reply.response
        if response.ok:
            return response
        said = await response.text(errors="replace")
        if response.content_type == "application/json":
            said = json.loads(said).get("message", said)
        if response.status == 401:
            self._renew_at = 0
        if response.status >= 500 and method != "GET":  # Its write to etcd may be under way.
            raise NoAnswer(f"Kubernetes says: {said}")
        refusal = Refused(f"Kubernetes says: {said}")
        refusal.status = response.status
        raise refusal

    async def call(self, method: str, path: str, body: object = None, **query: object) -> Json:
        query["timeout"] = f"{self._timeout:f}s"  # So that the server gives up when we do.
        with self._failures():
            async with await self._send(method, path, query, body, self._timeout) as response:
                found: Json = await response.json()
        return found

    async def find(self, method: str, path: str, body: object = None) -> Json | None:
        """None if there is no such object."""
        try:
            return await self.call(method, path, body)
        except Refused as refusal:
            # Any other 404 is from something in between, and says nothing of the object.
            if refusal.status == 404 and '" not found' in str(refusal):
                return None
            raise

    async def delete(self, kind: str, thing: Json, **options: object) -> Json | None:
        """Never its successor under the same name."""
        body = {"preconditions": {"uid": thing["metadata"]["uid"]}, **options}
        return await self.find("DELETE", self.path(kind, thing["metadata"]["name"]), body)

    async def pages(self, kind: str, selector: str) -> AsyncIterator[Json]:
        query: Json = {"labelSelector": selector, "limit": _PAGE, "continue": ""}
        while True:
            yield (page := await self.call("GET", self.path(kind), **query))
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token

    async def watch(self, kind: str, selector: str, version: str) -> AsyncIterator[Json]:
        """Ends after some minutes, even if the connection has gone silent, or when the version expires."""
        query = {
            "labelSelector": selector,
            "watch": 1,
            "resourceVersion": version,
            "timeoutSeconds": _WATCH_SECONDS,
        }
        with self._failures():
            async with await self._send("GET", self.path(kind), query, None, _WATCH_SECONDS + 5) as response:
                async for line in response.content:
                    if (event := json.loads(line))["type"] == "ERROR":
                        return
                    yield event

    async def forward(self, pod: str, port: int) -> aiohttp.ClientWebSocketResponse:
        if not self._rest.pool_manager:
            await self.call("GET", "/version")
        assert self._rest.pool_manager
        with self._failures():
            async with asyncio.timeout(self._timeout):
                return await self._rest.pool_manager.ws_connect(
                    f"{self.url}{self.path(PODS, pod)}/portforward?ports={port}",
                    protocols=["v4.channel.k8s.io"],
                    headers=await self._headers(),
                    proxy=self._configuration.proxy,
                    server_hostname=self._configuration.tls_server_name,
                )

    async def close(self) -> None:
        await self._rest.close()
