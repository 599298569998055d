"""Binds every port and marks it active, with no agent. Neutron's own test driver fails when Nova binds a port."""

from typing import Any

from neutron_lib.plugins.ml2 import api


class Driver(api.MechanismDriver):
    def initialize(self) -> None:
        pass

    def bind_port(self, context: Any) -> None:
        context.set_binding(context.segments_to_bind[0][api.ID], "ovs", {"port_filter": True}, status="ACTIVE")

    @property
    def connectivity(self) -> str:
        return "l2"
