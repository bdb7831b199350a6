"""Faults for Nova's own fake hypervisor, which a server asks for in its metadata."""

import time
from typing import Any

from nova.compute.api import API
from nova.exception import BuildAbortException
from nova.virt.fake import FakeDriver

spawn, delete = FakeDriver.spawn, API.delete


def spawn_with_faults(driver: Any, context: Any, server: Any, *more: Any, **named: Any) -> None:
    time.sleep(float(server.metadata.get("fake-delay", 0)))
    if "fake-failure" in server.metadata:
        raise BuildAbortException(instance_uuid=server.uuid, reason="the hypervisor has failed")
    spawn(driver, context, server, *more, **named)


def delete_with_faults(api: Any, context: Any, server: Any) -> None:
    (API.soft_delete if "fake-soft-delete" in server.metadata else delete)(api, context, server)


FakeDriver.spawn, API.delete = spawn_with_faults, delete_with_faults
