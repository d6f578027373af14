from django.urls import path
from rest_framework import routers

from rotation.api import emergencies, keys, rotations, schedules, vault

router = routers.SimpleRouter()
router.register("rotations", rotations.Rotations)
router.register("emergencies", emergencies.Emergencies)
router.register("key-deliveries", keys.KeyDeliveries, basename="key-delivery")

urlpatterns = [
    path("tenants/<slug:slug>/rotations/", rotations.of_tenant, name="tenant-rotations"),
    path("selection/rotate/", rotations.rotate_selection, name="selection-rotate"),
    path("rotations/planned/", rotations.planned, name="rotation-planned"),
    path("rotations/calendar/", rotations.calendar_file, name="rotation-calendar"),
    path("schedules/defaults/", schedules.defaults, name="schedule-defaults"),
    path("schedules/overrides/", schedules.overrides, name="schedule-overrides"),
    path("schedules/<slug:level>/<slug:name>/", schedules.set_schedule, name="schedule"),
    path("schedules/<slug:level>/<slug:name>/preview/", schedules.preview, name="schedule-preview"),
    path("schedules/<slug:level>/<slug:name>/remove/", schedules.remove, name="schedule-remove"),
    path("freezes/", schedules.freezes, name="freeze-list"),
    path("freezes/<uuid:pk>/lift/", schedules.lift_freeze, name="freeze-lift"),
    path("tenants/<slug:slug>/rotation-plan/", schedules.plan, name="rotation-plan"),
    path("tenants/<slug:slug>/rotation-plan/postpone/", schedules.postpone, name="rotation-postpone"),
    path("tenants/<slug:slug>/rotation-plan/one-offs/", schedules.add_one_off, name="one-off-add"),
    path("one-offs/<uuid:pk>/cancel/", schedules.cancel_one_off, name="one-off-cancel"),
    path("vault/comparison/", vault.comparison, name="vault-comparison"),
    path("vault/findings/", vault.findings, name="vault-findings"),
    path("vault/findings/remedy/", vault.remedy, name="vault-remedy"),
    path("tenants/<slug:slug>/key-deliveries/", keys.deliver, name="deliver-key"),
    *router.urls,
]
