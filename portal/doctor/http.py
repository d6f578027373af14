"""One GET, with a failure told in terms of the settings that mend it."""

import requests

from gateway.direct import direct_session
from portal.doctor import Finding

TIMEOUT = 10


class Unreached(Exception):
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
        remedy = f"Name its authority's PEM file in {ca_setting}, and call it by a name that its certificate has."
        raise Unreached("Its certificate is not trusted.", remedy) from None
    except requests.RequestException as error:
        remedy = "Start it, check its address, and let this process through to it."
        raise Unreached(f"It does not answer ({type(error).__name__}).", remedy) from None
    except OSError:
        raise Unreached(f"{ca} cannot be read.", f"Correct {ca_setting}.") from None
