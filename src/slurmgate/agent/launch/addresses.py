"""Where each service replica listens. That stays the same for as long as the allocation lasts."""

from __future__ import annotations

import os

from .. import disk, jsonio, marks
from ..commands import replica_commands

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from ..job import Job
    from .network import Network


class Endpoint:
    def __init__(self, host: str, port: int, ports: dict[str, int]) -> None:
        self.host = host
        self.port = port
        self.ports = ports  # the named ones
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def variables(self) -> dict[str, str]:
        """For the replica itself."""
        named = {f"PORT_{marks.variable_part(name)}": str(port) for name, port in self.ports.items()}
        return {"PORT": str(self.port), **named}

    def values(self, service: str) -> dict[str, str]:
        """By mark."""
        fields = {"url": self.url, "host": self.host, "port": self.port}
        fields.update((f"ports.{name}", port) for name, port in self.ports.items())
        return {marks.mark(service, field): str(value) for field, value in fields.items()}


class Addresses:
    def __init__(self, job: Job, network: Network) -> None:
        """Reserves every port, with one helper for each other node."""
        replicas = [
            (service, command.name, job.allocation.in_rank_order(command.nodes)[0])
            for service in job.workload["services"]
            for command in replica_commands(service, job.workload)
        ]
        purposes: dict[int, list[str]] = {}
        for service, name, node in replicas:
            purposes.setdefault(node, []).extend(
                f"service {name} {one}" for one in ["", *service.get("ports", ())]
            )
        network.reserve(purposes)
        self.endpoints: dict[str, list[Endpoint]] = {}  # by service
        for service, name, node in replicas:
            ports = {
                one: network.port(node, f"service {name} {one}") for one in ["", *service.get("ports", ())]
            }
            endpoint = Endpoint(network.address(node), ports.pop(""), ports)
            self.endpoints.setdefault(service["name"], []).append(endpoint)
        self._values: dict[str, str] = {}
        for name, endpoints in self.endpoints.items():
            urls = [endpoint.url for endpoint in endpoints]
            self._values.update(endpoints[0].values(name))
            self._values[marks.mark(name, "urls")] = " ".join(urls)
            self._values[marks.mark(name, marks.LISTED)] = jsonio.dumps(urls)

    def variables(self) -> dict[str, str]:
        """For every service and step."""
        variables = {}
        for service, endpoints in self.endpoints.items():
            columns = {
                ("URL", ""): [endpoint.url for endpoint in endpoints],
                ("HOST", ""): [endpoint.host for endpoint in endpoints],
                ("PORT", ""): [str(endpoint.port) for endpoint in endpoints],
            }
            for port in endpoints[0].ports:
                columns["PORT", f"_{marks.variable_part(port)}"] = [str(one.ports[port]) for one in endpoints]
            for (kind, suffix), values in columns.items():
                variables[f"{marks.variable_part(service)}_{kind}{suffix}"] = values[0]
                variables[f"{marks.variable_part(service)}_{kind}S{suffix}"] = " ".join(values)
        return variables

    def fill_env(self, env: Mapping[str, str]) -> dict[str, str]:
        return {name: marks.fill(value, self._values) for name, value in env.items()}

    def fill_files(self, folder: str) -> None:
        """Those of a shard's $SLURMGATE_FILES, before a command reads them."""
        for name in disk.names(folder):
            path = os.path.join(folder, name)
            text = os.fsdecode(disk.read(path))
            if marks.START in text:
                disk.write(path, os.fsencode(marks.fill(text, self._values)))
