"""Starts a service's workers on threads, where RPC reaches them without a broker."""

import os
import sys
from importlib import import_module
from typing import Any


def start(name: str) -> Any:
    """Returns the service's WSGI application."""
    here = os.getcwd()
    settings = f"{here}/{name}.conf"
    sys.argv[1:] = ["--config-file", settings]
    os.environ |= {
        "OS_GLANCE_CONFIG_DIR": here,
        "OS_KEYSTONE_CONFIG_FILES": settings,
        "OS_NEUTRON_CONFIG_FILES": settings,
        "OS_NOVA_CONFIG_FILES": f"{sys.prefix}/etc/nova/api-paste.ini;{settings}",
        "OS_PLACEMENT_CONFIG_DIR": here,
    }
    special = {it.__name__: it for it in (cinder, keystone, neutron, nova, octavia)}
    return special[name]() if name in special else api(name)


def api(name: str, module: str = "api") -> Any:
    return import_module(f"{name}.wsgi.{module}").application


def prefer_threads() -> None:
    backend = import_module("oslo_service.backend")
    backend.init_backend(backend.BackendType.THREADING)


def keystone() -> Any:
    application = api("keystone")
    import_module("fake_keystone")
    return application


def neutron() -> Any:
    prefer_threads()
    return api("neutron")


def cinder() -> Any:
    import_module("cinder.monkey_patch").patch(backend="threading")
    application = api("cinder")
    worker = import_module("cinder.service").Service.create
    worker(binary="cinder-scheduler").start()
    worker(binary="cinder-volume", host="fake@fake", service_name="fake", coordination=True).start()
    return application


def octavia() -> Any:
    application = api("octavia")
    import_module("fake_octavia")
    consumer = import_module("octavia.controller.queue.v2.consumer")
    consumer.ConsumerService(0, import_module("oslo_config.cfg").CONF).run()
    return application


def nova() -> Any:
    application = api("nova", "osapi_compute")
    import_module("fake_nova")
    worker = import_module("nova.service").Service.create
    rpc = import_module("nova.compute.rpcapi")
    worker(binary="nova-conductor", topic="conductor").start()
    worker(binary="nova-compute", topic=rpc.RPC_TOPIC, topic_alt=rpc.RPC_TOPIC_ALT).start()
    administrator = import_module("nova.context").get_admin_context()
    import_module("nova.objects.host_mapping").discover_hosts(administrator)
    worker(binary="nova-scheduler", topic="scheduler").start()
    return application
