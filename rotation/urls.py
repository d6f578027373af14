from django.urls import path
from django.views.decorators.http import require_POST

from rotation.operations.keys import DeliverKey, RenewDelivery, StopDelivery
from rotation.operations.rotations import (
    CompareWithVault,
    DeclareEmergency,
    Remedy,
    ReviewEmergency,
    Rotate,
    RotateTenants,
)
from rotation.operations.schedules import (
    AddFreeze,
    AddOneOff,
    CancelOneOff,
    LiftFreeze,
    Postpone,
    RemoveSchedule,
    SetSchedule,
)
from rotation.views import emergencies, rotations, schedules, vault

app_name = "rotation"
urlpatterns = [
    path("rotations/", rotations.rotations, name="rotations"),
    path("rotations/planned/", rotations.planned, name="planned"),
    path("rotations/keys/", rotations.keys, name="keys"),
    path("tenants/<slug:slug>/key-deliveries/new/", DeliverKey.as_page(), name="deliver-key"),
    path("rotations/keys/<uuid:pk>/replace/", RenewDelivery.as_page(), name="renew-delivery"),
    path("rotations/keys/<uuid:pk>/stop/", StopDelivery.as_page(), name="stop-delivery"),
    path("rotations/calendar.ics", rotations.calendar_file, name="calendar-file"),
    path("rotations/<uuid:pk>/", rotations.rotation, name="rotation"),
    path("tenants/<slug:slug>/rotations/", rotations.of_tenant, name="tenant"),
    path("tenants/<slug:slug>/rotate/", Rotate.as_page(), name="rotate"),
    path("selection/rotate/", RotateTenants.as_page(), name="rotate-selection"),
    path("tenants/<slug:slug>/rotations/postpone/", Postpone.as_page(), name="postpone"),
    path("tenants/<slug:slug>/rotations/one-off/", AddOneOff.as_page(), name="add-one-off"),
    path("rotations/one-offs/<uuid:pk>/cancel/", CancelOneOff.as_page(), name="cancel-one-off"),
    path("rotations/schedules/", schedules.schedules, name="schedules"),
    path("rotations/schedules/new/", schedules.choose_override, name="choose-override"),
    path("rotations/schedules/<slug:level>/<slug:name>/", SetSchedule.as_page(), name="schedule"),
    path("rotations/schedules/<slug:level>/<slug:name>/remove/", RemoveSchedule.as_page(), name="remove-schedule"),
    path("rotations/freezes/new/", AddFreeze.as_page(), name="add-freeze"),
    path("rotations/freezes/<uuid:pk>/lift/", LiftFreeze.as_page(), name="lift-freeze"),
    path("rotations/emergencies/", emergencies.emergencies, name="emergencies"),
    path("rotations/emergencies/new/", DeclareEmergency.as_page(), name="declare"),
    path("rotations/emergencies/<uuid:pk>/", emergencies.emergency, name="emergency"),
    path("rotations/emergencies/<uuid:pk>/review/", ReviewEmergency.as_page(), name="review"),
    path("rotations/vault/", vault.vault, name="vault"),
    path("rotations/vault/compare/", require_POST(CompareWithVault.as_page()), name="compare"),
    path("rotations/vault/<uuid:pk>/remedy/", Remedy.as_page(), name="remedy"),
]
