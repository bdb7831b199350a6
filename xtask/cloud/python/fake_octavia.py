"""Octavia's own no-op drivers, with a real port for each address, and with faults."""

from typing import Any

import sqlalchemy
from octavia.compute.drivers.noop_driver import driver as compute
from octavia.controller.worker.v2.tasks.database_tasks import MarkMemberActiveInDB
from octavia.network.drivers.neutron.allowed_address_pairs import AllowedAddressPairsDriver
from octavia.network.drivers.noop_driver import driver as network

REAL = (
    "allocate_vip",
    "deallocate_vip",
    "get_network",
    "get_network_ip_availability",
    "get_security_group_by_id",
    "get_subnet",
    "update_vip",
)


class Network(network.NoopNetworkDriver):
    def __init__(self) -> None:
        super().__init__()
        self.neutron = AllowedAddressPairsDriver()
        for name in REAL:
            setattr(self, name, getattr(self.neutron, name))

    def update_vip_sg(self, balancer: Any, address: Any) -> Any:
        if "fake-failure" in balancer.tags:
            raise RuntimeError("the amphora has failed")
        return self.neutron.update_vip_sg(balancer, address)

    def get_port(self, port: str, context: Any = None) -> Any:
        """A call without a user's context is about the port of an amphora that does not exist."""
        return self.neutron.get_port(port, context) if context else super().get_port(port)


def own_database(_: str, **options: Any) -> Any:
    """In place of one file in /tmp for all clouds of the host."""
    return sqlalchemy.create_engine("sqlite:///data/amphorae.sqlite?timeout=60", **options)


activate = MarkMemberActiveInDB.execute
stuck: set[str] = set()


def activate_unless_stuck(self: Any, member: dict[str, Any]) -> None:
    """A member of such a name stays pending until it is next changed."""
    if "fake-stuck" in member["name"] and member["member_id"] not in stuck:
        stuck.add(member["member_id"])
    else:
        activate(self, member)


compute.create_engine = network.create_engine = own_database
MarkMemberActiveInDB.execute = activate_unless_stuck
