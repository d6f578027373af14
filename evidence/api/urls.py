from rest_framework import routers

from evidence.api.packs import Packs
from evidence.api.statements import Statements

router = routers.SimpleRouter()
router.register("evidence-packs", Packs, basename="pack")
router.register("statements", Statements, basename="statement")
urlpatterns = router.urls
