"""What LiteLLM's settings name: `install` as a start-up hook, and `authenticate` as its custom authentication."""

import logging
import sys
import traceback
from importlib.metadata import version
from typing import Any

import litellm
from litellm.integrations.custom_logger import CustomLogger
from litellm.proxy import proxy_server
from litellm.proxy._types import ProxyException, UserAPIKeyAuth

from gateway.litellm.fence import Fence, current
from gateway.policy import POLICY
from gateway.policy.replies import scrub
from gateway.proxy.internal import open_internal_port
from gateway.replica import Replica
from gateway.settings import Settings


class _DestinationGuard(CustomLogger):
    """LiteLLM's routing and fallbacks must not take a salt, or a prompt, anywhere that the config has not opened."""

    replica: Replica

    async def async_filter_deployments(
        self, model: str, healthy_deployments: list[Any], *arguments: Any, **options: Any
    ) -> list[Any]:
        """Narrows the router's choice, so that a closed endpoint costs no request while a sibling is open."""
        allowed = [each for each in healthy_deployments if self._allows(each["litellm_params"])]
        return allowed or healthy_deployments  # Left to the check below, which says why.

    async def async_pre_call_deployment_hook(self, kwargs: dict[str, Any], call_type: object) -> None:
        """Runs before each attempt."""
        if not self._allows(kwargs):
            problem = "LiteLLM has no deployment at an open endpoint of this model. Its operator must fix model_list."
            raise litellm.BadRequestError(problem, "", "")

    def _allows(self, deployment: dict[str, Any]) -> bool:
        visit = current.get()
        if visit is None or visit.call is None:
            return False
        base = str(deployment.get("api_base")).rstrip("/").removesuffix("/v1")
        name = str(deployment.get("model"))
        is_the_model = visit.call.model.upstream_name in (name, name.partition("/")[2])
        return is_the_model and any(base == url.rstrip("/") for url in self.replica.admission.open_urls(visit))


_guard = _DestinationGuard()


async def install() -> None:
    replica = Replica(Settings.from_environment(), sys.stdout.buffer, policy=f"{POLICY}/litellm-{version('litellm')}")
    _guard.replica = replica
    internal = await open_internal_port(replica)
    await replica.start()
    proxy_server.app.middleware_stack = Fence(proxy_server.app.middleware_stack, replica)
    _keep_salts_out_of_logs()
    replica.announce()

    # LiteLLM has a hook for starting and none for stopping, and usage still in memory must be saved.
    shut_down = proxy_server.proxy_shutdown_event

    async def stop(*arguments: Any, **options: Any) -> None:
        await internal.close()
        await replica.stop()
        await shut_down(*arguments, **options)

    proxy_server.proxy_shutdown_event = stop


async def authenticate(request: object, api_key: str) -> UserAPIKeyAuth:
    """The fence has already checked the key. Without the fence, nothing is served."""
    visit = current.get()
    if visit is None or visit.caller is None:
        problem = "Saltern's fence is not installed. Set LITELLM_WORKER_STARTUP_HOOKS=gateway.litellm.plugin:install."
        raise ProxyException(problem, "api_error", None, 503)
    # Here and not in `install`, because loading LiteLLM's config replaces this list.
    if _guard not in litellm.callbacks:
        litellm.callbacks.append(_guard)
    return UserAPIKeyAuth(key_alias=visit.caller.key.id, team_alias=visit.caller.tenant.slug)


def _keep_salts_out_of_logs() -> None:
    """LiteLLM logs whole bodies at DEBUG, and a server's errors, which may repeat the body, at every level."""
    make_record = logging.getLogRecordFactory()

    def make_clean_record(*arguments: Any, **options: Any) -> logging.LogRecord:
        record, visit = make_record(*arguments, **options), current.get()
        if visit is not None and visit.call is not None:
            text = record.getMessage()
            if record.exc_info:
                text += "\n" + "".join(traceback.format_exception(*record.exc_info))
            clean = scrub(text.encode(errors="replace"), visit.call.salt).decode()
            if clean != text:
                record.msg, record.args, record.exc_info = clean, (), None
        return record

    logging.setLogRecordFactory(make_clean_record)
