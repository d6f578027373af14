# ruff: noqa: F401
from rotation.models.findings import Comparison, Finding
from rotation.models.keys import KeyDelivery
from rotation.models.plans import Bookmark, Plan, PlannedRun
from rotation.models.rotations import OPEN, Emergency, Rotation, Stage
from rotation.models.schedules import Freeze, OneOff, Schedule
