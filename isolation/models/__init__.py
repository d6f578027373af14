from isolation.models.load_tests import LoadTest, Workload
from isolation.models.releases import Release
from isolation.models.routes import RouteException, Standing
from isolation.models.runs import CheckRun, ProbeTenants, Result, ServerSchedule, TenantSchedule, Trigger

__all__ = [
    "CheckRun",
    "LoadTest",
    "ProbeTenants",
    "Release",
    "Result",
    "RouteException",
    "ServerSchedule",
    "Standing",
    "TenantSchedule",
    "Trigger",
    "Workload",
]
