"""The installation's secrets. One file holds them all, and each service's folder gets only what that service needs."""

import hashlib
import secrets
from pathlib import Path
from urllib.parse import quote

import certifi

from gateway.contract import CONFIG_CHANNEL
from gateway.settings import Address
from portal.install import InstallError, certificates
from portal.stack.state import JsonFile, write_private


class Keyring:
    def __init__(self, root: Path) -> None:
        self.root = root.absolute()
        self.authority_file = self.root / "authority" / "ca.pem"
        self.kept = JsonFile(self._folder("keys") / "secrets.json")
        if not self.kept.read() and self.authority_file.exists():
            # New passwords would open none of the stores, and would overwrite the last copies of the old ones.
            raise InstallError(
                f"{self.root / 'keys'} is empty, but this installation has been set up before. Restore it from a "
                "backup, or start afresh with `docker compose down --volumes`, which deletes all data."
            )

    def give(self, service: str, **files: str) -> None:
        """Images that run as a user of their own read these through the group."""
        for name, text in files.items():
            # PostgreSQL refuses a key that its group can read.
            write_private(self._folder(service) / name, text, mode=0o600 if service == "postgres" else 0o640)

    def distribute(self, *, host: str, postgres: Address, broker: Address, limits: Address, vault: Address) -> None:
        """Everything that can be made before any server runs. Passwords stay, and certificates are issued anew."""
        authority = self.kept.remember("authority", certificates.new_authority)
        self.give("authority", **{self.authority_file.name: certificates.public_part(authority)})
        for service, address in {"postgres": postgres, "broker": broker, "limits": limits, "vault": vault}.items():
            self.give(service, **{"tls.pem": certificates.issue(authority, address.host, "127.0.0.1")})
        self.install_edge_certificate(self.kept.read().get("edge") or certificates.issue(authority, host))

        owner = self._password("postgres.saltern")
        self.give("postgres", superuser_password=self._password("postgres.postgres"), owner_password=owner)
        self._write_redis_users("broker", portal="~* &* +@all -@admin")
        self._write_redis_users(
            "limits",
            gateway=f"~saltern:* &{CONFIG_CHANNEL} +@all -@dangerous +info",
            worker=f"&{CONFIG_CHANNEL} +@connection -@dangerous +publish",
        )

        trust = quote(str(self.authority_file))
        database = f"{postgres.host}:{postgres.port}/saltern?sslmode=verify-full&sslrootcert={trust}"

        def redis_url(service: str, address: Address, user: str) -> str:
            password = self._password(f"{service}.{user}")
            return f"rediss://{user}:{password}@{address.host}:{address.port}/0?ssl_ca_certs={trust}"

        portal = {
            "secret_key": self._password("django"),
            "database_url": f"postgresql://saltern:{owner}@{database}",
            "broker_url": redis_url("broker", broker, "portal"),
        }
        self.give("web", **portal)
        self.give("worker", **portal, limits_url=redis_url("limits", limits, "worker"))
        self.give("gateway", limits_url=redis_url("limits", limits, "gateway"))
        # The scheduler loads the portal's settings, but only ever talks to the broker.
        unusable = {"secret_key": self._password("django.beat"), "database_url": f"postgresql://nobody@{database}"}
        self.give("beat", **portal | unusable)

    def install_edge_certificate(self, pem: str) -> None:
        """Also writes the CA bundle that isolation checks trust when they call the public address."""
        self.give("edge", **{"tls.pem": pem})
        trusted = [self.authority_file.read_text(), certificates.public_part(pem), certifi.contents()]
        self.give("authority", **{"edge.pem": "".join(trusted)})

    def _write_redis_users(self, service: str, **rules: str) -> None:
        lines = ["user default off"]
        for user, rule in rules.items():
            digest = hashlib.sha256(self._password(f"{service}.{user}").encode()).hexdigest()
            lines.append(f"user {user} on #{digest} {rule}")
        self.give(service, **{"users.acl": "\n".join([*lines, ""])})

    def _password(self, name: str) -> str:
        return self.kept.remember(name, lambda: secrets.token_hex(32))

    def _folder(self, name: str) -> Path:
        (folder := self.root / name).mkdir(mode=0o750, parents=True, exist_ok=True)
        return folder
