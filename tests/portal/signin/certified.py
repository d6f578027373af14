"""npm's OpenID-certified oidc-provider. `python -m tests.portal.signin.certified` installs it ahead of the tests."""

import fcntl
import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urljoin

from gateway.direct import direct_session
from portal.install import certificates
from portal.stack.binaries import fetch
from portal.stack.state import free_port
from tests.gateway.programs import listening

NODE, OIDC_PROVIDER = "24.16.0", "9.16.1"


def install():
    """Node.js and the folder that holds the package, installed once for all checkouts."""
    programs = fetch([f"nodejs=={NODE}"])
    node = programs.find("node")
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "saltern-oidc-provider" / OIDC_PROVIDER
    home.mkdir(parents=True, exist_ok=True)
    with (home / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / "complete").exists():
            flags = ["--prefix", home, "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
            subprocess.run(
                [node, programs.find("npm"), "install", *flags, f"oidc-provider@{OIDC_PROVIDER}"], check=True
            )
            (home / "complete").touch()
    return node, home


@contextmanager
def running(folder, **client):
    """Its URL, and the file of the authority that signed its certificate."""
    (node, home), port, authority = install(), free_port(), certificates.new_authority()
    (ca_file := folder / "ca.pem").write_text(certificates.public_part(authority))
    settings = {"port": port, "pem": certificates.issue(authority, "127.0.0.1"), "client": client}
    # A script given as text finds its packages from the working folder.
    command = [node, "--input-type=module", "--eval", Path(__file__).with_suffix(".mjs").read_text()]
    with listening(command, port, folder / "log", cwd=home, env={"SETTINGS": json.dumps(settings)}):
        yield f"https://127.0.0.1:{port}", str(ca_file)


def log_in(location, subject, ca_file):
    """Follow the provider's redirects as a new browser, and return the first that leads away from it."""
    provider = urljoin(location, "/")
    with direct_session(ca_file) as browser:
        while location.startswith(provider):
            reply = browser.get(location, headers={"X-Subject": subject}, allow_redirects=False)
            assert reply.is_redirect, reply.text
            location = urljoin(location, reply.headers["Location"])
    return location


if __name__ == "__main__":
    install()
