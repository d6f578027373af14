from tenants.urls import imports, people, register

app_name = "tenants"
urlpatterns = [*people.urlpatterns, *imports.urlpatterns, *register.urlpatterns]
