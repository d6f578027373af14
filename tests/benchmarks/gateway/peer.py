"""LiteLLM as a team would set it up without Saltern: a key check and a salt hook, and no limits."""

from litellm.integrations.custom_logger import CustomLogger
from litellm.proxy._types import UserAPIKeyAuth


async def authenticate(request, api_key):
    return UserAPIKeyAuth(api_key=api_key, team_id="a")


class Salter(CustomLogger):
    async def async_pre_call_hook(self, user_api_key_dict, cache, data, call_type):
        return data | {"cache_salt": "s" * 43, "extra_body": {"cache_salt": "s" * 43}}


salter = Salter()
