from django.urls import path

from portal.signin import views

app_name = "signin"
urlpatterns = [
    path("sign-in/", views.sign_in, name="sign-in"),
    path("sign-in/start/", views.start, name="start"),
    path("sign-in/callback/", views.callback, name="callback"),
    path("sign-in/recover/<int:number>/<str:secret>/", views.recover, name="recover"),
    path("sign-in/link/<int:pk>/<str:token>/", views.follow_link, name="link"),
    path("sign-out/", views.sign_out, name="sign-out"),
]
