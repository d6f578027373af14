from rotation.api import emergencies, keys, rotations, schedules, vault

urlpatterns = [
    *rotations.urlpatterns,
    *schedules.urlpatterns,
    *emergencies.urlpatterns,
    *vault.urlpatterns,
    *keys.urlpatterns,
]
