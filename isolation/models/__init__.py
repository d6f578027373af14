# ruff: noqa: F401
from isolation.models.load_tests import LoadTest, Workload
from isolation.models.releases import Release
from isolation.models.routes import RouteException, Standing
from isolation.models.runs import CheckRun, ProbeTenants, Result, ServerSchedule, TenantSchedule, Trigger
