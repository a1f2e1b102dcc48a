"""The fault test on Docker: the workload, while the service, its sandboxes and its connections suffer."""

import asyncio
import random
import re
import threading
import time
from collections import Counter
from urllib.parse import urlsplit

from tests.faults.checker import Checker
from tests.faults.launcher import RelayedService
from tests.faults.relay import Fault, Relay
from tests.faults.workload import drive

ENGINE_TIMEOUT = 10
# Well under ENGINE_TIMEOUT, after which the service may take an unanswered create for settled.
_LONGEST_DELAY = 2.5
# A kill at a random moment seldom falls inside one of these, so half of the kills wait for one.
_ENGINE_MOMENTS = [
    r"POST /containers/create\?name=sbx",
    r"POST /containers/\w+/start",
    r"POST /containers/\w+/stop",
    r"DELETE /containers/\w{64}",
    r"DELETE /volumes/",
]
_API_MOMENTS = [r"POST \S+/actions", r"PUT \S+/files", r"POST \S+/cancel", r"POST /v1/conversations\?"]


class _Weather:
    """A relay's policy: a fault for some calls, and a kill of the service at one that is awaited."""

    def __init__(self, name, seed, rate, statuses, counts):
        self._name, self._rng, self._counts = name, random.Random(f"{name} {seed}"), counts
        self.rate, self._statuses = rate, statuses
        self.traps = {}

    def __call__(self, request):
        for pattern in list(self.traps):
            if re.match(pattern, request) and (fault := self.traps.pop(pattern, None)):
                return fault
        if self._rng.random() >= self.rate:
            return None
        seconds = self._rng.uniform(0, _LONGEST_DELAY)
        faults = {
            "calls delayed": Fault(before=lambda: time.sleep(seconds)),
            "replies delayed": Fault(after=lambda: time.sleep(seconds)),
            "calls failed": Fault(status=self._rng.choice(self._statuses)),
            "calls lost": Fault(lose_request=True),
            "replies lost": Fault(lose_reply=True),
        }
        what = self._rng.choice(list(faults))
        self._counts[f"{self._name} {what}"] += 1
        return faults[what]


class Chaos:
    def __init__(self, service, checker, seed):
        self._service, self._checker, self._rng = service, checker, random.Random(seed)
        self.counts = Counter()
        self._audited = self._audited_at = 0
        self.engine = _Weather("engine", seed, 0.02, [500, 503], self.counts)
        self.api = _Weather("api", seed, 0.04, [502, 503], self.counts)

    def engine_policy(self, request):
        if (fault := self.engine(request)) and (call := re.match(r"POST /containers/(\w+)/st", request)):
            self._checker.disturb(call[1])
        return fault

    def run(self, kills, stop, progress):
        try:
            while self.counts["kills"] < kills and not stop.is_set():
                self._live_a_little()
                self._let_work_through()
                self._kill()
                progress()
        finally:
            self.engine.rate = self.api.rate = 0
            stop.set()

    def _live_a_little(self):
        rng = self._rng
        # Some lives are long enough for a sandbox to start on a busy machine.
        longest = rng.choice([0.5, 3, 6])
        time.sleep(rng.uniform(0, longest))
        if rng.random() < 0.6:
            self._strike()
        if rng.random() < 0.03:
            self.counts["engine outages"] += 1
            self._service.relay.down()
            time.sleep(rng.uniform(0.2, 2))
            self._service.relay.up()
        time.sleep(rng.uniform(0, longest))

    def _let_work_through(self):
        """On a very busy machine, no sandbox would start between two kills."""
        deadline = time.monotonic() + 20
        while self._audited == self._checker.counts["conversations"] and time.monotonic() < deadline:
            if self.counts["kills"] < self._audited_at + 6:
                return
            time.sleep(0.1)
        self._audited, self._audited_at = self._checker.counts["conversations"], self.counts["kills"]

    def _strike(self):
        if sandboxes := self._checker.engine.sandboxes():
            self._checker.strike(self._rng.choice(sandboxes), remove=self._rng.random() < 0.4)

    def _kill(self):
        service, rng = self._service, self._rng
        dead = threading.Event()
        if rng.random() < 0.5:
            self._wait_for_a_call(dead)
        if service.process.poll() is not None:
            self._checker.report("error", "", f"the service exited by itself: {service.log[-3000:]}")
        service.kill()
        dead.set()
        self.counts["kills"] += 1
        if rng.random() < 0.1:
            self._strike()
        if rng.random() < 0.1:
            service.spawn()
            time.sleep(rng.uniform(0, 0.6))
            service.kill()
            self.counts["extra kills during a start"] += 1
        service.start()

    def _wait_for_a_call(self, dead):
        """Returns while the relay holds one call or its reply, which goes on once the service is dead."""
        rng, held = self._rng, threading.Event()
        lateness = rng.choice([0, 0, rng.uniform(0, _LONGEST_DELAY)])

        def hold():
            held.set()
            dead.wait(5)
            time.sleep(lateness)

        if rng.random() < 0.7:
            weather, pattern = self.engine, rng.choice(_ENGINE_MOMENTS)
            weather.traps[pattern] = rng.choice([Fault(before=hold), Fault(after=hold)])
        else:
            weather, pattern = self.api, rng.choice(_API_MOMENTS)
            weather.traps[pattern] = Fault(after=hold, lose_reply=rng.random() < 0.5)
        self.counts["kills aimed at a call"] += held.wait(2.5)
        weather.traps.clear()


def run(kills, seed, *, clients=6, patch=None, until=None, linger=60, progress=lambda *_: None):
    """Gives the findings and the counts. It stops early once `until(findings)` is true."""
    settings = {"engine_timeout": ENGINE_TIMEOUT, "sweep_interval": 2}
    with RelayedService(patch, **settings) as service, service.engine() as engine:
        checker, stop = Checker(service.url, service.api_key, engine), threading.Event()
        chaos = Chaos(service, checker, seed)
        upstream = urlsplit(service.url)

        def after_kill():
            progress(service, checker.findings, chaos.counts + checker.counts)
            if until and until(checker.findings):
                stop.set()

        async def both(url):
            work = drive(url, service.api_key, checker, seed=seed, stop=stop, clients=clients, linger=linger)
            try:
                await asyncio.gather(work, asyncio.to_thread(chaos.run, kills, stop, after_kill))
            finally:
                stop.set()

        with service.client() as client, client.conversation(delete=True):
            pass  # The bundle is built before the first kill.
        service.relay.policy = chaos.engine_policy
        with Relay(("127.0.0.1", 0), (upstream.hostname, upstream.port), chaos.api) as relay:
            asyncio.run(both("http://{}:{}".format(*relay.address)))
        for folder in service.state_dir.glob("docker/*/sockets/*"):
            checker.report("leak", "", f"folder {folder}")
        for crash in set(re.findall(r"^.*Traceback \(most.*(?:\n .*)*\n?.*", service.log, re.M)):
            checker.report("error", "", f"the service logged {crash}")
        return checker.findings, chaos.counts + checker.counts
