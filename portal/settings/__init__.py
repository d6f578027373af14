"""Every setting comes from `SALTERN_*` in the environment. Each module here holds those of one subject."""

from portal.settings.api import *  # noqa: F403
from portal.settings.changes import *  # noqa: F403
from portal.settings.core import *  # noqa: F403
from portal.settings.isolation import *  # noqa: F403
from portal.settings.jobs import *  # noqa: F403
from portal.settings.notices import *  # noqa: F403
from portal.settings.production import *  # noqa: F403
from portal.settings.rotation import *  # noqa: F403
from portal.settings.signin import *  # noqa: F403
from portal.settings.usage import *  # noqa: F403
