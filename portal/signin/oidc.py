"""mozilla-django-oidc's code flow, with endpoints from discovery and with the checks that it leaves out."""

from typing import Any
from urllib.parse import quote_plus

import jwt
import msgspec
import requests
from django.conf import settings
from django.core.cache import cache
from django.http import HttpRequest
from django.urls import reverse
from django.utils.crypto import constant_time_compare
from mozilla_django_oidc.auth import OIDCAuthenticationBackend
from mozilla_django_oidc.views import OIDCAuthenticationRequestView

from portal.signin import claims
from portal.signin.provider import CACHE_SECONDS, Provider, asking_for, call, discover, get_json
from portal.signin.refusals import ProviderFault, Refused

#: Public-key algorithms alone. With HS256, anyone who has the client secret could sign in as anybody.
ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
SKEW_SECONDS = 60

_BASIC, _POST = "client_secret_basic", "client_secret_post"

_TOKEN_ERRORS: dict[type[Exception], str] = {
    jwt.InvalidAudienceError: "it was issued to another application",
    jwt.InvalidIssuerError: "it comes from another issuer",
    jwt.ExpiredSignatureError: "it has expired, or the portal's clock is ahead of the provider's",
    jwt.ImmatureSignatureError: "it is not valid yet, or the portal's clock is behind the provider's",
}


class _Tokens(msgspec.Struct):
    id_token: str
    access_token: str = ""


class _Keys(msgspec.Struct):
    keys: list[dict[str, Any]]


def callback_url() -> str:
    """From the configured address: behind a proxy, a request's own scheme and host are not the public ones."""
    return settings.PORTAL_URL + reverse("signin:callback")


class Start(OIDCAuthenticationRequestView):
    """Sends the browser to the provider with a fresh state, nonce and PKCE challenge."""

    @staticmethod
    def get_settings(name: str, *default: Any) -> Any:
        if name == "OIDC_OP_AUTHORIZATION_ENDPOINT":
            return discover().authorization_endpoint
        return OIDCAuthenticationRequestView.get_settings(name, *default)

    def get(self, request: HttpRequest) -> Any:
        response = super().get(request)
        # The library adds its own "?" to an endpoint that may already have a query.
        if "?" in (endpoint := self.OIDC_OP_AUTH_ENDPOINT):
            response["Location"] = response["Location"].replace(f"{endpoint}?", f"{endpoint}&", 1)
        return response

    def get_extra_params(self, request: HttpRequest) -> dict[str, str]:
        return {"redirect_uri": callback_url(), **({"prompt": "login"} if "another" in request.GET else {})}


class Backend(OIDCAuthenticationBackend):
    """Turns the provider's code into an `Identity`, or raises `Refused`. Who that is, `admission` decides."""

    def __init__(self, provider: Provider) -> None:
        self.provider = provider
        super().__init__()

    def get_settings(self, name: str, *default: Any) -> Any:
        discovered = {
            "OIDC_OP_TOKEN_ENDPOINT": self.provider.token_endpoint,
            "OIDC_OP_USER_ENDPOINT": self.provider.userinfo_endpoint,
        }
        return discovered[name] if name in discovered else super().get_settings(name, *default)

    def get_token(self, payload: dict[str, str]) -> dict[str, str]:
        """Discovery lists the provider's methods, but not the one that this client is registered with, so try both.

        A provider authenticates the client before it spends the code. The method that worked is tried first next time.
        """
        listed = self.provider.token_endpoint_auth_methods_supported
        key = f"client-authentication:{self.provider.issuer}"
        first = cache.get(key) or (_POST if _POST in listed else _BASIC)
        with asking_for("an ID token"):
            for method in first, _BASIC if first == _POST else _POST:
                response = self._request_token({**payload, "redirect_uri": callback_url()}, method)
                if not _refuses_client(response):
                    cache.set(key, method, CACHE_SECONDS)
                    break
            self.raise_token_response_error(response)
            return msgspec.structs.asdict(msgspec.convert(response.json(), _Tokens))

    def raise_token_response_error(self, response: requests.Response) -> None:
        if _refuses_client(response):
            raise ProviderFault(
                "The provider does not accept SALTERN_OIDC_CLIENT_ID with SALTERN_OIDC_CLIENT_SECRET. "
                f"Check both, and that the client may use the authorization code flow with {_BASIC} or {_POST}."
            )
        if not response.ok and "invalid_grant" in response.text:
            raise Refused("The provider's code had expired, or was already used.", "Sign in again.")
        response.raise_for_status()

    def verify_token(self, token: str, **expected: str) -> dict[str, Any]:
        """A signed userinfo reply also passes through here. That has no nonce, and needs no expiry."""
        is_id_token = "nonce" in expected
        found = self._decode(token, ["iss", "aud", "sub", *(["exp", "iat"] if is_id_token else [])])
        client = settings.OIDC_RP_CLIENT_ID
        if found.get("azp", client) != client or ("azp" not in found and found["aud"] not in (client, [client])):
            raise _invalid_token(_TOKEN_ERRORS[jwt.InvalidAudienceError])
        if is_id_token and not constant_time_compare(str(found.get("nonce")), expected["nonce"]):
            raise _invalid_token("its nonce is from another sign-in")
        return found

    def get_userinfo(self, access_token: str, id_token: str, payload: dict[str, Any]) -> Any:
        reply = call("GET", self.provider.userinfo_endpoint, headers={"Authorization": f"Bearer {access_token}"})
        reply.raise_for_status()
        is_signed = reply.headers.get("Content-Type", "").lower().startswith("application/jwt")
        return self.verify_token(reply.text) if is_signed else reply.json()

    def get_or_create_user(self, access_token: str, id_token: str, payload: dict[str, Any]) -> claims.Identity:
        userinfo: dict[str, Any] = {}
        if self.provider.userinfo_endpoint and access_token and not claims.is_complete(payload):
            with asking_for("your details"):
                userinfo = msgspec.convert(self.get_userinfo(access_token, id_token, payload), dict[str, Any])
            if userinfo.get("sub") != payload["sub"]:
                raise _invalid_token("the details that came with it describe someone else")
        return claims.identity_from(payload, userinfo)

    def _request_token(self, form: dict[str, str], method: str) -> requests.Response:
        """With Basic, the library skips RFC 6749's form encoding, and repeats the client's id in the body."""
        login = None
        if method == _BASIC:
            login = quote_plus(form.pop("client_id")), quote_plus(form.pop("client_secret"))
        return call("POST", self.provider.token_endpoint, data=form, auth=login)

    def _decode(self, token: str, required: list[str]) -> dict[str, Any]:
        try:
            header = jwt.get_unverified_header(token)
            if header.get("alg") not in ALGORITHMS:
                raise _invalid_token("it is not signed with a public-key algorithm, such as RS256 or ES256")
            for key in self._keys(header):
                try:
                    return jwt.decode(
                        token,
                        key,
                        algorithms=ALGORITHMS,
                        audience=settings.OIDC_RP_CLIENT_ID,
                        issuer=self.provider.issuer,
                        leeway=SKEW_SECONDS,
                        options={"require": required},
                    )
                except jwt.InvalidSignatureError:
                    continue
        except jwt.MissingRequiredClaimError as error:
            raise _invalid_token(f"it lacks the claim “{error.claim}”") from None
        except (jwt.PyJWTError, TypeError, ValueError) as error:
            raise _invalid_token(_TOKEN_ERRORS.get(type(error), "it is malformed")) from None
        raise _invalid_token("none of the provider's published keys signed it")

    def _keys(self, header: dict[str, Any]) -> list[jwt.PyJWK]:
        """Fetched for each sign-in, so a new key works, and a withdrawn one stops working, at once."""
        with asking_for("its signing keys"):
            published = msgspec.convert(get_json(self.provider.jwks_uri), _Keys).keys
        wanted: dict[str, Any] = {name: header[name] for name in ("alg", "kid") if name in header}
        wanted["use"] = "sig"
        keys = []
        for key in published:
            if all(key.get(name, value) == value for name, value in wanted.items()):
                try:
                    keys.append(jwt.PyJWK(key, header["alg"]))
                except jwt.PyJWTError:
                    continue  # A key of another type, which cannot have made this signature.
        return keys


def _refuses_client(response: requests.Response) -> bool:
    """The standard error is `invalid_client`, but providers also say `unauthorized_client` and `invalid_request`."""
    return response.status_code in {400, 401, 403} and "invalid_grant" not in response.text


def _invalid_token(flaw: str) -> Refused:
    advice = "Sign in again. If this happens again, show it to Saltern's administrator."
    return Refused(f"Saltern cannot accept the provider's token: {flaw}.", advice)
