"""Load tests without a clock: the requests that a first-come server would have answered, and stored results."""

import heapq
from datetime import timedelta

import msgspec
from django.utils import timezone

from isolation.load import judging, measuring
from isolation.load.measuring import Sample
from isolation.load.sending import Sender
from isolation.models import LoadTest, Workload
from usage.models import HourTotal

SECONDS = 60
READING, TOKEN_SECONDS = 0.1, 0.01


def workload(name, rpm, objective_ms=None, **fields):
    fields = {"source": "ledger", "model": "chat", "route": "chat", "prompt_tokens": 500, "output_tokens": 90} | fields
    return Workload(name=name, rpm=rpm, objective_ms=objective_ms, **fields)


def first_come(workloads, places):
    """Each workload with its samples. A request takes a second, of which its first token takes a tenth."""
    found, free, ends = [(each, []) for each in workloads], [0.0] * places, []
    arrivals = [(at, n) for n, each in enumerate(workloads) for at in Sender(each, "", "").arrivals(SECONDS)]
    for at, number in sorted(arrivals):
        each, samples = found[number]
        if sum(sample.ended > at for sample in samples) >= (each.concurrency or len(arrivals)):
            samples.append(Sample(at, ended=at, throttled=True))
            continue
        first = max(at, heapq.heappop(free)) + READING
        ended, ahead = first + each.output_tokens * TOKEN_SECONDS, sum(end > at for end in ends)
        samples.append(Sample(at, ahead=ahead, first=first, ended=ended, tokens=each.output_tokens))
        heapq.heappush(free, ended)
        ends.append(ended)
    return found


def judged(workloads, places):
    together = first_come(workloads, places)
    for each, samples in together:
        phases = {"together": samples, "alone": first_come([each], places)[0][1]}
        measured = {phase: measuring.measure(seen, SECONDS, SECONDS) for phase, seen in phases.items()}
        each.measurements = msgspec.to_builtins(measured)
    judging.judge(together)
    return together


def finished_test(server, status="failed"):
    """In which `bulk` crowded `chatty` out."""
    now = timezone.now()
    test = LoadTest(server=server, seconds=SECONDS, status=status, endpoints=1, started_at=now, finished_at=now)
    together = judged([workload("bulk", 300, test=test), workload("chatty", 30, 500, test=test)], places=4)
    test.occupancy = msgspec.to_builtins(measuring.occupancy([samples for _, samples in together], SECONDS, SECONDS))
    test.recommendations = msgspec.to_builtins(judging.recommend(test, together))
    test.save()
    Workload.objects.bulk_create(each for each, _ in together)
    return test


def stored(test, name, **fields):
    ((each, _),) = judged([workload(name, 30, 500, test=test, **fields)], places=4)
    each.save()


def used(slug, requests, prompt, output, *, cached=0, hours_ago=2, server="pool", model="chat", key=0):
    """A line of the ledger, from the lengths of one request."""
    hour = timezone.now().replace(minute=0, second=0, microsecond=0) - timedelta(hours=hours_ago)
    lengths = {"prompt_tokens": prompt, "cached_tokens": cached, "completion_tokens": output}
    totals = {name: length * requests for name, length in lengths.items()}
    place = {"tenant": slug, "key": f"{key:032x}", "server": server, "model": model, "hour": hour}
    HourTotal.objects.create(requests=requests, estimated_requests=0, cost=0, **place, **totals)
