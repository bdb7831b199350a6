"""Creates one service's empty database in the current folder: `schema.py NAME`."""

import os
import sys
from importlib import import_module
from importlib.metadata import entry_points

import confine
import services
import sqlalchemy

# Octavia's migrations, which SQLite cannot run, would fill these tables from these constants.
OCTAVIA_CHOICES = {
    "Algorithm": "LB_ALGORITHMS",
    "AmphoraRoles": "AMPHORA_ROLES",
    "ClientAuthenticationMode": "CLIENT_AUTH_MODES",
    "HealthMonitorType": "HEALTH_MONITOR_TYPES",
    "LBTopology": "LB_TOPOLOGIES",
    "OperatingStatus": "OPERATING_STATUSES",
    "Protocol": "PROTOCOLS",
    "ProvisioningStatus": "PROVISIONING_STATUSES",
    "VRRPAuthMethod": "VRRP_AUTH",
}
MANAGE = {
    "cinder": ["db sync"],
    "glance": ["db_sync"],
    "keystone": [
        "db_sync",
        f"fernet_setup --keystone-user {os.getuid()} --keystone-group {os.getgid()}",
        "bootstrap --bootstrap-password test-cloud-password --bootstrap-region-id RegionOne",
    ],
    "nova": [
        "api_db sync",
        "cell_v2 map_cell0 --database_connection sqlite:///data/nova-cell0.sqlite?timeout=60",
        "cell_v2 create_cell",
        "db sync",
    ],
    "placement": ["db sync"],
}


def manage(name: str, commands: list[str]) -> None:
    """Each command needs a process of its own, and forking saves it the imports."""
    (program,) = entry_points(group="console_scripts", name=f"{name}-manage")
    main = program.load()
    for command in commands:
        if (child := os.fork()) == 0:
            sys.argv[:] = [program.name, "--config-file", f"{name}.conf", *command.split()]
            sys.exit(main())
        if os.waitpid(child, 0)[1] != 0:
            sys.exit(f"{program.name} {command} failed")


def create(name: str) -> None:
    if name in MANAGE:
        return manage(name, MANAGE[name])
    with sqlalchemy.create_engine(f"sqlite:///data/{name}.sqlite").begin() as database:
        if name == "neutron":
            services.prefer_threads()
            import_module("neutron.db.migration.models.head").get_metadata().create_all(database)
            return
        models = import_module("octavia.db.models")
        constants = import_module("octavia.common.constants")
        models.LoadBalancer.metadata.create_all(database)
        for table, choices in OCTAVIA_CHOICES.items():
            rows = [{"name": choice} for choice in getattr(constants, f"SUPPORTED_{choices}")]
            database.execute(sqlalchemy.insert(getattr(models, table)), rows)


if __name__ == "__main__":
    confine.to_loopback()
    create(sys.argv[1])
