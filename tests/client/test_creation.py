import asyncio
import signal
import threading
import uuid

import pytest

from orchestrator import AsyncClient, errors
from tests.support.images import IMAGE
from tests.support.waiting import eventually


def test_leaving_the_block_on_an_error_cancels_and_keeps_the_workspace(client):
    with pytest.raises(ZeroDivisionError), client.conversation(image=IMAGE) as c:
        raise ZeroDivisionError
    assert (c.refresh().state, c.info.workspace.deleted) == ("cancelled", False)
    c.delete()


def test_ctrl_c_while_the_reply_to_a_create_is_awaited_ends_the_conversation(client, relay, relayed):
    id, fault = uuid.uuid4().hex, relay.inject("POST", hold=threading.Event())
    main = threading.get_ident()
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    threading.Thread(target=lambda: fault.struck.wait() and signal.pthread_kill(main, signal.SIGUSR1)).start()
    try:
        with pytest.raises(KeyboardInterrupt), relayed.conversation(id=id, image=IMAGE, delete=True):
            pytest.fail("the create was held")
    finally:
        signal.signal(signal.SIGUSR1, previous)
    fault.hold.set()  # The first request lands only now, after the cancel.
    assert fault.answered.wait(60)
    info = client.attach(id).info
    assert (info.state, info.workspace.deleted) == ("cancelled", True)


@pytest.mark.anyio
async def test_a_task_cancelled_again_and_again_in_mid_create_ends_the_conversation(service, client, relay):
    id, fault = uuid.uuid4().hex, relay.inject("POST", hold=threading.Event())

    async def work():
        async with (
            AsyncClient(relay.url, service.api_key) as twin,
            twin.conversation(id=id, image=IMAGE, delete=True),
        ):
            pytest.fail("the create was held")

    task = asyncio.create_task(work())
    await eventually(fault.struck.is_set)
    await eventually(lambda: not task.cancel())
    fault.hold.set()
    assert task.cancelled()
    assert client.attach(id).info.workspace.deleted


def test_a_refused_create_leaves_the_conversation_that_has_the_id_alone(client, shared):
    with pytest.raises(errors.Conflict), client.conversation(id=shared.id, labels={"a": "b"}, delete=True):
        pytest.fail("the id was taken")
    assert shared.refresh().state == "running"
