"""seed.py catalog|resources|wait BASE_PORT: fills the lab's cloud. Each test makes its own project."""

import sys
import time
from typing import Any

import requests

# Catalog type: port after the base, and path.
ENDPOINTS = {
    "identity": (0, "/v3"),
    "placement": (1, ""),
    "image": (2, ""),
    "compute": (3, "/v2.1"),
    "network": (4, ""),
    "block-storage": (5, "/v3"),
}


class Admin:
    def __init__(self, base: int) -> None:
        self.urls = {kind: f"http://127.0.0.1:{base + port}{path}" for kind, (port, path) in ENDPOINTS.items()}
        self.session = requests.Session()
        self.session.trust_env = False
        name = {"name": "admin", "domain": {"id": "default"}}
        identity = {"methods": ["password"], "password": {"user": {**name, "password": "admin"}}}
        auth = {"identity": identity, "scope": {"project": name}}
        login = self.session.post(self.urls["identity"] + "/auth/tokens", json={"auth": auth})
        login.raise_for_status()
        self.token = login.json()["token"]
        self.session.headers["X-Auth-Token"] = login.headers["X-Subject-Token"]

    def call(self, method: str, service: str, path: str, **options: Any) -> Any:
        response = self.session.request(method, self.urls[service] + path, timeout=90, **options)
        response.raise_for_status()
        return response.json() if response.content else None

    def create(self, service: str, path: str, kind: str, fields: dict[str, Any]) -> str:
        return str(self.call("POST", service, path, json={kind: fields})[kind]["id"])


def catalog(admin: Admin) -> None:
    for kind, url in admin.urls.items():
        if kind == "identity":
            continue
        service = admin.create("identity", "/services", "service", {"type": kind, "name": kind})
        for interface in ("public", "internal"):
            endpoint = {"service_id": service, "interface": interface, "url": url, "region_id": "RegionOne"}
            admin.create("identity", "/endpoints", "endpoint", endpoint)
    # The services call each other as admin, which takes this role.
    role = admin.call("GET", "identity", "/roles?name=service")["roles"][0]["id"]
    project, user = admin.token["project"]["id"], admin.token["user"]["id"]
    admin.call("PUT", "identity", f"/projects/{project}/users/{user}/roles/{role}")


def resources(admin: Admin) -> None:
    for flavor, name in (("1", "small"), ("2", "medium"), ("9", "unschedulable")):
        admin.create("compute", "/flavors", "flavor", {"id": flavor, "name": name, "vcpus": 1, "ram": 512, "disk": 1})
    no_host_has = {"trait:HW_CPU_X86_SGX": "required"}
    admin.call("POST", "compute", "/flavors/9/os-extra_specs", json={"extra_specs": no_host_has})

    fields = {"name": "worker", "disk_format": "raw", "container_format": "bare", "visibility": "public"}
    image = admin.call("POST", "image", "/v2/images", json=fields)["id"]
    binary = {"Content-Type": "application/octet-stream"}
    admin.call("PUT", "image", f"/v2/images/{image}/file", data=bytes(2**20), headers=binary)

    # Only rows in Neutron's database: nothing is ever sent to these addresses.
    public = admin.create("network", "/v2.0/networks", "network", {"name": "public", "router:external": True})
    subnet = {"network_id": public, "cidr": "198.18.0.0/20", "ip_version": 4, "enable_dhcp": False}
    admin.create("network", "/v2.0/subnets", "subnet", subnet)


def wait(admin: Admin) -> None:
    version = {"OpenStack-API-Version": "placement 1.17"}
    for _ in range(300):
        hosts = admin.call("GET", "placement", "/allocation_candidates?resources=VCPU:1", headers=version)
        if hosts["allocation_requests"] and admin.call("GET", "block-storage", "/scheduler-stats/get_pools")["pools"]:
            return
        time.sleep(0.5)
    sys.exit("Nova or Cinder has nowhere to schedule to")


{"catalog": catalog, "resources": resources, "wait": wait}[sys.argv[1]](Admin(int(sys.argv[2])))
