from django.urls import path
from django.views.generic import RedirectView

urlpatterns = [path("duties/", RedirectView.as_view(url="/"), name="duties")]
