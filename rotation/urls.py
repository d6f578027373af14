from django.urls import path

from rotation.views import emergencies, rotations, schedules, vault

app_name = "rotation"
urlpatterns = [
    path("rotations/", rotations.rotations, name="rotations"),
    path("rotations/planned/", rotations.planned, name="planned"),
    path("rotations/calendar.ics", rotations.calendar_file, name="calendar-file"),
    path("rotations/<uuid:pk>/", rotations.rotation, name="rotation"),
    path("tenants/<slug:slug>/rotations/", rotations.of_tenant, name="tenant"),
    path("tenants/<slug:slug>/rotate/", rotations.rotate, name="rotate"),
    path("tenants/<slug:slug>/rotations/postpone/", schedules.postpone, name="postpone"),
    path("tenants/<slug:slug>/rotations/one-off/", schedules.add_one_off, name="add-one-off"),
    path("rotations/one-offs/<uuid:pk>/cancel/", schedules.cancel_one_off, name="cancel-one-off"),
    path("rotations/schedules/", schedules.schedules, name="schedules"),
    path("rotations/schedules/new/", schedules.choose_override, name="choose-override"),
    path("rotations/schedules/<slug:level>/<slug:name>/", schedules.schedule, name="schedule"),
    path("rotations/schedules/<slug:level>/<slug:name>/remove/", schedules.remove_schedule, name="remove-schedule"),
    path("rotations/freezes/new/", schedules.add_freeze, name="add-freeze"),
    path("rotations/freezes/<uuid:pk>/lift/", schedules.lift_freeze, name="lift-freeze"),
    path("rotations/emergencies/", emergencies.emergencies, name="emergencies"),
    path("rotations/emergencies/new/", emergencies.declare, name="declare"),
    path("rotations/emergencies/<uuid:pk>/", emergencies.emergency, name="emergency"),
    path("rotations/emergencies/<uuid:pk>/review/", emergencies.review, name="review"),
    path("rotations/vault/", vault.vault, name="vault"),
    path("rotations/vault/compare/", vault.compare, name="compare"),
    path("rotations/vault/<uuid:pk>/remedy/", vault.remedy, name="remedy"),
]
