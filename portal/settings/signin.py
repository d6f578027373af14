from urllib.parse import urlsplit

from portal.settings.core import LOCAL_MODE, PORTAL_URL

LOGIN_URL = "signin:sign-in"
AUTHENTICATION_BACKENDS = ["django.contrib.auth.backends.ModelBackend"]
SESSION_COOKIE_AGE = 12 * 3600

if LOCAL_MODE:
    # Browsers share cookies between ports, so two local stacks would sign each other out.
    SESSION_COOKIE_NAME = f"saltern-{urlsplit(PORTAL_URL).port}"
