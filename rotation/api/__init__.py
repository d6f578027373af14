from rotation.api import emergencies, rotations, schedules, vault

urlpatterns = [*rotations.urlpatterns, *schedules.urlpatterns, *emergencies.urlpatterns, *vault.urlpatterns]
