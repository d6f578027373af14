"""One GET, whose errors name the settings to fix."""

import requests

from gateway.direct import direct_session
from portal.doctor import Finding

TIMEOUT = 10


class Unreachable(Exception):
    def __init__(self, seen: str, remedy: str) -> None:
        super().__init__(seen)
        self.seen, self.remedy = seen, remedy

    def failure(self, subject: str) -> Finding:
        return Finding("failed", subject, self.seen, self.remedy)


def get(url: str, *, ca: str, ca_setting: str, token: str = "") -> requests.Response:
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        with direct_session() as session:
            return session.get(url, headers=headers, verify=ca or True, timeout=TIMEOUT, allow_redirects=False)
    except requests.exceptions.SSLError:
        remedy = f"Set {ca_setting} to its CA's PEM file, and use a host name that is in its certificate."
        raise Unreachable("Its certificate is not trusted.", remedy) from None
    except requests.RequestException as error:
        remedy = "Start it, check its address, and allow this process through the firewall."
        raise Unreachable(f"It does not answer ({type(error).__name__}).", remedy) from None
    except OSError:
        raise Unreachable(f"{ca} cannot be read.", f"Correct {ca_setting}.") from None
