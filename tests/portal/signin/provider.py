"""A running oidc-provider-mock whose replies a test can alter, and a client that signs in through it."""

import threading
from contextlib import contextmanager
from urllib.parse import urlsplit

import flask
import jwt
import oidc_provider_mock
import requests
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from cryptography.hazmat.primitives.asymmetric import ec
from django.test import Client
from werkzeug.serving import make_server

CLIENT_ID, CLIENT_SECRET = "saltern", "a client secret + more than 32 bytes/long"
ABSENT = ...


def changed(claims, changes):
    return {name: value for name, value in (claims | changes).items() if value is not ABSENT}


class Provider:
    """The mock does not know PKCE, so that is enforced here. An altered ID token is signed anew with `key`."""

    def __init__(self):
        self.key = ec.generate_private_key(ec.SECP256R1())
        self.http = requests.Session()
        self.http.trust_env = False
        self.app = oidc_provider_mock.app(require_nonce=True)
        self.app.before_request(self._before)
        self.app.after_request(self._after)
        self.answering = threading.Event()
        self.reset()

    def reset(self):
        self.id_token, self.userinfo, self.configuration = {}, {}, {}
        self.replies, self.calls, self.authorization = {}, [], {}
        self.sign = self.signed
        #: Answers to a client's secret, by the method that is not allowed: `basic` or `post`.
        self.method_refusals = {}
        self.answering.set()

    @contextmanager
    def running(self):
        server = make_server("127.0.0.1", 0, self.app, threaded=True)
        self.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield self
        finally:
            server.shutdown()
            server.server_close()

    def signed(self, claims):
        return jwt.encode(claims, self.key, "ES256", {"kid": "second"})

    def knows(self, subject, email, **claims):
        claims = changed({"email": email, "email_verified": True}, claims)
        self.http.put(f"{self.url}/users/{subject}", json=claims).raise_for_status()

    def authorize(self, browser, subject, start="/sign-in/start/", **form):
        """Go as far as the URL that the provider sends the browser back to."""
        location = browser.get(start)["Location"]
        back = self.http.post(location, {"sub": subject, **form}, allow_redirects=False).headers["Location"]
        return urlsplit(back)._replace(scheme="", netloc="").geturl()

    def sign_in(self, email="owner@saltern.test", *, subject="1", **claims):
        """The page on which a new browser ends up. Its `client` is that browser."""
        self.knows(subject, email, **claims)
        browser = Client()
        return browser.get(self.authorize(browser, subject), follow=True)

    def _before(self):
        request = flask.request
        self.calls.append(request.path)
        self.answering.wait(300)
        if request.path == "/oauth2/authorize":
            self.authorization = request.args.to_dict()
        if request.path == "/oauth2/token":
            self.token_request = {**request.form.to_dict(), "basic": request.authorization}
            if refusal := self.method_refusals.get("basic" if request.authorization else "post"):
                return refusal
            challenge = create_s256_code_challenge(request.form.get("code_verifier", ""))
            if challenge != self.authorization.get("code_challenge"):
                return {"error": "invalid_grant"}, 400
        return self.replies.get(request.path)

    def _after(self, response):
        path, body = flask.request.path, response.get_json(silent=True)
        if response.status_code != 200 or path in self.replies or body is None:
            return response
        if path == "/jwks":
            body["keys"].append(jwt.algorithms.ECAlgorithm.to_jwk(self.key.public_key(), True) | {"kid": "second"})
        elif path == "/oauth2/token" and (self.id_token or self.sign != self.signed):
            claims = jwt.decode(body["id_token"], options={"verify_signature": False})
            body["id_token"] = self.sign(changed(claims, self.id_token))
        elif path == "/userinfo":
            body = changed(body, self.userinfo)
        elif path.endswith("openid-configuration"):
            body = changed(body, self.configuration)
        return flask.jsonify(body)


def person_in(page):
    """Who is signed in on this page, or None."""
    user = page.wsgi_request.user
    return user if user.is_authenticated else None
