import requests


def direct_session(ca_file: str = "") -> requests.Session:
    """A session that takes nothing from the environment. A proxy named there would be handed keys and salts."""
    session = requests.Session()
    session.trust_env = False
    session.verify = ca_file or True
    return session
