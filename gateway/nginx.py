"""Writes an nginx allowlist to stand in front of a vLLM server, whose own API key leaves most routes open."""

import ipaddress
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import click

from gateway.routes import ROUTE_TABLE
from gateway.settings import Settings

#: What the portal reads to discover a server, review its releases and judge its cache.
_PORTAL_PATHS = ("/v1/models", "/version", "/openapi.json", "/health", "/metrics")

_ADDRESS = re.compile(r"([A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\]):([0-9]{1,5})")
_FILE = re.compile(r"/[A-Za-z0-9._/-]+")


@dataclass(frozen=True)
class Allowlist:
    listen: str
    upstream: str
    gateways: Sequence[str]
    portals: Sequence[str]
    scrapers: Sequence[str]
    routes: Sequence[str]
    certificate: tuple[str, str] | None = None

    def render(self) -> str:
        """A `server` block, for the `http` block of nginx's configuration."""
        lines = [
            "# Written by `saltern nginx`. vLLM itself must listen where only this nginx can reach it.",
            "server {",
            f"    listen {self.listen}{' ssl' if self.certificate else ''};",
        ]
        if self.certificate:
            lines += [f"    ssl_certificate {self.certificate[0]};", f"    ssl_certificate_key {self.certificate[1]};"]
        lines += [
            "    server_tokens off;",
            "    # The gateway writes a body again, so it can be longer than the one it accepted.",
            f"    client_max_body_size {2 * Settings.max_body_bytes};",
            "    # Bodies hold salts and prompts, so none is buffered to disk.",
            "    proxy_request_buffering off;",
            "    proxy_buffering off;",
            "    proxy_http_version 1.1;",
            f"    proxy_read_timeout {Settings.upstream_timeout:.0f}s;",
            "    proxy_pass_request_headers off;",
            "    proxy_set_header Authorization $http_authorization;",
            "    proxy_set_header Content-Type $content_type;",
            "    proxy_set_header traceparent $http_traceparent;",
            "    proxy_set_header anthropic-version $http_anthropic_version;",
            "    proxy_set_header X-data-parallel-rank $http_x_data_parallel_rank;",
            "    proxy_set_header x-gateway-inference-fairness-id $http_x_gateway_inference_fairness_id;",
            "    # Embeddings as bytes are described in a header that grows with the number of inputs.",
            "    proxy_buffer_size 256k;",
            "    proxy_buffers 4 256k;",
            '    set $args "";',
        ]
        for route in dict.fromkeys(self.routes):
            lines += self._location("POST", ROUTE_TABLE[route].path, self.gateways)
        for path in _PORTAL_PATHS:
            lines += self._location("GET", path, [*self.portals, *(self.scrapers if path == "/metrics" else ())])
        return "\n".join([*lines, "", "    location / { return 404; }", "}", ""])

    def _location(self, method: str, path: str, callers: Sequence[str]) -> list[str]:
        return [
            "",
            f"    location = {path} {{",
            *(f"        allow {network};" for network in dict.fromkeys(callers)),
            "        deny all;",
            f"        limit_except {method} {{ deny all; }}",
            # With the path spelled out, vLLM is sent the path that was matched and not the caller's spelling of it.
            f"        proxy_pass http://{self.upstream}{path};",
            "    }",
        ]


# Every value is checked against its form, because it is written into a configuration language.


def _address(context: click.Context, option: click.Parameter, text: str) -> str:
    if not (match := _ADDRESS.fullmatch(text)) or not 0 < int(match[2]) < 65536:
        raise click.BadParameter(f"{text!r} is not host:port, such as 127.0.0.1:8000.")
    return text


def _networks(context: click.Context, option: click.Parameter, texts: Sequence[str]) -> list[str]:
    try:
        # An IPv6 zone may hold any text, and nginx has no use for one.
        networks = [ipaddress.ip_network(text.replace("%", " ")) for text in texts]
    except ValueError as error:
        raise click.BadParameter(f"{error}. Give an address or a network, such as 10.0.4.0/24.") from None
    if any(network.prefixlen == 0 for network in networks):
        raise click.BadParameter("that would allow everyone. Give the callers' own network.")
    return list(map(str, networks))


def _files(context: click.Context, option: click.Parameter, paths: tuple[str, str] | None) -> tuple[str, str] | None:
    if paths and not all(map(_FILE.fullmatch, paths)):
        raise click.BadParameter("give two absolute paths made of letters, digits, dots, dashes and _.")
    return paths


@click.command()
@click.option("--listen", required=True, callback=_address, metavar="HOST:PORT", help="Where nginx listens.")
@click.option("--upstream", required=True, callback=_address, metavar="HOST:PORT", help="Where vLLM listens.")
@click.option(
    "--gateway", "gateways", required=True, multiple=True, callback=_networks, metavar="CIDR", help="May run inference."
)
@click.option(
    "--portal", "portals", required=True, multiple=True, callback=_networks, metavar="CIDR", help="May read status."
)
@click.option("--prometheus", "scrapers", multiple=True, callback=_networks, metavar="CIDR", help="May read /metrics.")
@click.option(
    "--route", "routes", multiple=True, type=click.Choice([*ROUTE_TABLE]), default=[*ROUTE_TABLE], help="Default: all."
)
@click.option("--tls", "certificate", nargs=2, callback=_files, metavar="CERTIFICATE KEY", help="Serve HTTPS.")
def command(**options: Any) -> None:
    """Print an nginx allowlist to stand in front of a vLLM server. CIDR and route options may be repeated."""
    click.echo(Allowlist(**options).render(), nl=False)


if __name__ == "__main__":
    command()
