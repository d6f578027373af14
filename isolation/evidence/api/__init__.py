from rest_framework import routers

from isolation.evidence.api.packs import Packs
from isolation.evidence.api.statements import Statements

router = routers.SimpleRouter()
router.register("evidence-packs", Packs, basename="pack")
router.register("statements", Statements, basename="statement")
urlpatterns = router.urls
