"""The two Redis servers, each tried with the commands that this kind of process sends."""

from collections.abc import Iterator

import redis
from redis import exceptions

from gateway.contract import CONFIG_CHANNEL
from portal.doctor import Finding

TIMEOUT = 5


def broker(url: str) -> Iterator[Finding]:
    try:
        with _client(url.replace("redis+socket://", "unix://")) as client:
            waiting = client.llen("default")
    except (redis.RedisError, ValueError, TypeError) as error:
        yield _failure("Broker", "SALTERN_BROKER_URL", error)
    else:
        yield Finding("ok", "Broker", f"It answers, with {waiting} messages waiting for a worker.")


def limit_store(role: str, url: str) -> Iterator[Finding]:
    try:
        with _client(url) as client:
            if role == "worker":
                # Any message on the channel only makes the gateways ask the portal.
                listening = client.publish(CONFIG_CHANNEL, b"")
                yield Finding("ok", "Limit store", f"It delivered a test message to {listening} gateways.")
            else:
                yield _as_gateway(client)
    except (redis.RedisError, ValueError, TypeError) as error:
        yield _failure("Limit store", "SALTERN_LIMITS_URL", error)


def _as_gateway(client: redis.Redis) -> Finding:
    # Deleting what is not there proves the right to write, on a primary, and changes nothing.
    client.eval("return redis.call('DEL', KEYS[1])", 1, "saltern:{limits}:no such meter")
    with client.pubsub() as pushes:
        pushes.subscribe(CONFIG_CHANNEL)
        pushes.get_message(timeout=TIMEOUT)
    try:
        policy = client.info("memory").get("maxmemory_policy", "unknown")
    except exceptions.ResponseError:
        policy = "unknown"
    if policy != "noeviction":
        seen = f"Its maxmemory-policy is {policy}, so it may evict tenants' usage counters."
        return Finding("warning", "Limit store", seen, "Set maxmemory-policy to noeviction.")
    return Finding("ok", "Limit store", "It runs scripts, delivers pushes and evicts nothing.")


def _client(url: str) -> redis.Redis:
    return redis.Redis.from_url(url, socket_timeout=TIMEOUT, socket_connect_timeout=TIMEOUT, retry=None)


def _failure(subject: str, variable: str, error: Exception) -> Finding:
    match error:
        case exceptions.AuthenticationError():
            seen, remedy = "It refused the login.", f"Check the user and password in {variable}."
        case exceptions.ResponseError():
            seen, remedy = f"It refused a command: {error}", f"Point {variable} at a primary, and widen its user's ACL."
        case redis.RedisError() if "CERTIFICATE" in str(error).upper():
            seen, remedy = "Its certificate is not trusted.", f"Add ?ssl_ca_certs=FILE to {variable}."
        case redis.RedisError():
            seen, remedy = (
                f"It does not answer: {error}",
                f"Start it, or correct the address in {variable}.",
            )
        case _:
            seen, remedy = "Its address is not a Redis URL.", f"Set {variable} like rediss://user:password@host:6379/0."
    return Finding("failed", subject, seen, remedy)
