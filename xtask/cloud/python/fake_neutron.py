"""A switch that takes every port and every trunk, and carries no packet."""

from typing import Any

from neutron.services.trunk.drivers.base import DriverBase
from neutron_lib.plugins.ml2.api import MechanismDriver


class TrunkSupport(DriverBase):
    is_loaded = True


class Switch(MechanismDriver):
    connectivity = "l2"

    def initialize(self) -> None:
        self.trunk_support = TrunkSupport("fake", ["ovs"], ["vlan"], can_trunk_bound_port=True)

    def bind_port(self, context: Any) -> None:
        segment, *_ = context.segments_to_bind
        context.set_binding(segment["id"], "ovs", {}, status="ACTIVE")
