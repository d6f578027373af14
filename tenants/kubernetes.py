"""The two things that Saltern reads from Kubernetes: a Service's EndpointSlices, and whether a pod has ended."""

from typing import TypeVar

import msgspec
from django.conf import settings
from msgspec import Struct, field

from gateway import direct
from gateway.environment import SettingError, setting

T = TypeVar("T")

TIMEOUT_SECONDS = 5
MAX_BYTES = 8_000_000


class KubernetesError(Exception):
    """The message says what went wrong and what to do."""


class Unreachable(KubernetesError):
    pass


class Conditions(Struct):
    """Kubernetes says to take an endpoint for ready unless told otherwise."""

    ready: bool | None = None
    terminating: bool | None = None


class Reference(Struct):
    name: str = ""
    uid: str = ""


class SliceEndpoint(Struct, rename="camel"):
    #: All lead to the same pod.
    addresses: list[str]
    conditions: Conditions = field(default_factory=Conditions)
    target_ref: Reference = field(default_factory=Reference)

    @property
    def is_ready(self) -> bool:
        """A Service that publishes addresses which are not ready calls even its terminating pods ready."""
        return self.conditions.ready is not False and not self.conditions.terminating


class Port(Struct):
    name: str = ""
    port: int | None = None
    protocol: str = "TCP"


class EndpointSlice(Struct, rename="camel"):
    address_type: str
    endpoints: list[SliceEndpoint] | None = None
    ports: list[Port] | None = None


class _Slices(Struct):
    items: list[EndpointSlice]


class _PodStatus(Struct):
    phase: str = ""


class _Pod(Struct):
    metadata: Reference
    status: _PodStatus


class _Failure(Struct):
    details: Reference


def endpoint_slices(namespace: str, service: str) -> list[EndpointSlice]:
    path = f"/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices"
    reply = _get(path, f"list EndpointSlices in {namespace}", labelSelector=f"kubernetes.io/service-name={service}")
    return _read(reply, 200, _Slices).items


def has_ended(pod: str) -> bool:
    """Takes NAMESPACE/NAME/UID. A pod that is terminating, or whose node is lost, may still be running."""
    namespace, name, uid = pod.split("/")
    reply = _get(f"/api/v1/namespaces/{namespace}/pods/{name}", f"get pods in {namespace}")
    if reply.status == 404:
        # Only the API server's own answer names the pod. That of a proxy, or of a wrong URL, proves nothing.
        return _read(reply, 404, _Failure).details.name == name
    found = _read(reply, 200, _Pod)
    return found.metadata.uid != uid or found.status.phase in {"Succeeded", "Failed"}


def _get(path: str, right: str, **query: str) -> direct.Fetched:
    if not settings.KUBERNETES_URL:
        raise Unreachable("Saltern is not connected to Kubernetes. Set SALTERN_KUBERNETES_URL, _CA and _TOKEN_FILE.")
    try:
        # Read each time, because the kubelet replaces a service account's token every few minutes.
        headers = {"Authorization": f"Bearer {setting('KUBERNETES_TOKEN')}", "Accept": "application/json"}
        with direct.direct_session(settings.KUBERNETES_CA) as session:
            url = settings.KUBERNETES_URL + path
            reply = direct.fetch(
                session, "GET", url, timeout=TIMEOUT_SECONDS, max_bytes=MAX_BYTES, headers=headers, params=query
            )
    except SettingError as error:
        raise Unreachable(str(error)) from None
    except direct.TooLarge:
        raise KubernetesError(f"Kubernetes answered with more than {MAX_BYTES:,} bytes.") from None
    except direct.Untrusted:
        raise Unreachable("The certificate of Kubernetes is not trusted. Set SALTERN_KUBERNETES_CA.") from None
    except direct.FetchError:
        raise Unreachable(f"Kubernetes does not answer at {settings.KUBERNETES_URL}.") from None
    if reply.status == 401:
        raise Unreachable("Kubernetes refuses the token. Check SALTERN_KUBERNETES_TOKEN_FILE.")
    if reply.status == 403:
        raise KubernetesError(f"Saltern's service account may not {right}. Give it a Role that allows that.")
    return reply


def _read(reply: direct.Fetched, status: int, kind: type[T]) -> T:
    if reply.status != status:
        raise KubernetesError(f"Kubernetes answered {reply.status}.")
    try:
        return msgspec.json.decode(reply.body, type=kind)
    except (msgspec.MsgspecError, RecursionError, UnicodeError):
        raise KubernetesError("The reply is not that of Kubernetes. Check SALTERN_KUBERNETES_URL.") from None
