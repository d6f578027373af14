from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.sharing.order import Ask, Line, Report, assign

ONE = {"x": 12}


def line(tenant, length=1, *, served=0, since=0, size=1, cost=100, excluded=()):
    return Line(tenant, served, since, length, size, cost, list(excluded))


def granted(capacities, own, *others):
    asks = {
        id(each): [Ask(each.size, each.cost, [x for x in capacities if x not in each.excluded])] * each.length
        for each in own.lines
    }
    lines = {id(asks[id(each)][0]): each for each in own.lines}
    return [(lines[id(ask)], target) for ask, target in assign(capacities, own, asks.values(), others)]


def shares(capacities, own, *others):
    return Counter(each.tenant for each, _ in granted(capacities, own, *others))


def test_places_go_by_tokens_and_not_by_requests_or_arrival():
    lines = [line("large", 50, cost=300), line("small", 50, since=1)]
    assert shares(ONE, Report(lines=lines)) == {"large": 3, "small": 9}


def test_a_place_is_left_for_a_tenant_whose_turn_it_is_at_another_replica():
    flood = Report({"x": 10}, lines=[line("flood", 50, served=500)])
    assert shares(ONE, flood, Report(lines=[line("quiet", since=9)])) == {"flood": 1}


def test_small_requests_do_not_pass_a_large_one_for_ever_but_may_use_other_targets():
    own = Report({"x": 14, "y": 15}, lines=[line("large", size=4), line("small", 9, served=1)])
    assert [(each.tenant, target) for each, target in granted({"x": 16, "y": 16}, own)] == [("small", "y")]


def test_a_wide_request_takes_a_target_that_it_fits_or_else_overdraws_the_emptiest():
    def targets(held):
        own = Report(held, lines=[line("wide", size=6), line("small", 9, served=1, excluded="x")])
        return [target for _, target in granted({"x": 8, "y": 8}, own)]

    assert targets({"x": 7, "y": 1}) == ["y", "y"]
    assert targets({"x": 7, "y": 5}) == ["y"]
    assert targets({"x": 8, "y": 13}) == []


@pytest.mark.parametrize(("capacity", "size", "started"), [(24, 7, 3), (24, 13, 1), (64, 17, 3), (12, 4, 2)])
def test_a_flood_of_wide_requests_leaves_the_spare_place(capacity, size, started):
    flood, recent = line("flood", 50, size=size), ["flood", "quiet"]
    assert shares({"x": capacity}, Report(lines=[flood], recent=recent)) == {"flood": started}
    held = Report({"x": started * size}, {"flood": started * size}, recent=recent)
    assert shares({"x": capacity}, Report(lines=[flood, line("quiet", served=900)]), held) == {"quiet": 1}


def test_a_light_tenant_cannot_keep_a_wide_request_out():
    own = Report({"x": 6}, {"light": 1, "wide": 5}, [line("wide", size=24)], ["light", "wide"])
    assert shares({"x": 24}, own) == {"wide": 1}


def test_a_spare_place_is_kept_only_while_a_light_tenant_is_about_and_does_not_hold_it():
    flood = line("flood", 50)
    assert shares(ONE, Report(lines=[flood], recent=["flood"])) == {"flood": 12}
    assert shares(ONE, Report(lines=[flood], recent=["flood"]), Report(recent=["quiet"])) == {"flood": 11}
    assert shares(ONE, Report({"x": 1}, {"quiet": 1}, [flood], ["flood", "quiet"])) == {"flood": 11}
    assert shares({"x": 11}, Report(lines=[flood], recent=["flood", "quiet"])) == {"flood": 11}


def test_light_tenants_get_the_spare_place_out_of_turn_and_no_more():
    lines, recent = [line("flood", 50), line("one", served=900), line("two", served=950)], ["one", "two", "idle"]
    assert shares(ONE, Report({"x": 11}, {"flood": 11}, lines, recent)) == {"one": 1}
    assert shares(ONE, Report({"x": 11}, {"flood": 10, "idle": 1}, lines, recent)) == {"flood": 1}


def test_a_request_as_large_as_the_server_is_not_shut_out_by_the_spare_place():
    assert shares(ONE, Report(lines=[line("wide", size=12)], recent=["quiet"])) == {"wide": 1}


@given(st.data())
def test_replicas_with_the_same_reports_fill_the_free_places_and_no_more(data):
    capacities = {name: data.draw(st.integers(1, 3)) for name in "xyz"}
    served = {tenant: data.draw(st.integers(0, 300)) for tenant in "abc"}
    reports = []
    for replica in range(3):
        lines = [
            line(tenant, data.draw(st.integers(1, 4)), served=served[tenant], since=replica * 9 + n, excluded=excluded)
            for n, tenant in enumerate(sorted(data.draw(st.sets(st.sampled_from("abc")))))
            for excluded in [data.draw(st.sampled_from(["", "x", "xy"]))]
        ]
        reports.append(Report({name: data.draw(st.integers(0, 1)) for name in "xyz"}, lines=lines))
    free = {name: max(size - sum(each.held[name] for each in reports), 0) for name, size in capacities.items()}
    taken = [pair for own in reports for pair in granted(capacities, own, *(x for x in reports if x is not own))]
    for each, target in taken:
        assert target not in each.excluded
        free[target] -= 1
        each.length -= 1
    assert min(free.values()) >= 0
    waiting = [each for report in reports for each in report.lines if each.length]
    assert not [name for name in free if free[name] and any(name not in each.excluded for each in waiting)]
