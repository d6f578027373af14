"""The shape of a line on the overview page. Each app lists its own in `attention.waiting_for(viewer)`."""

from dataclasses import dataclass
from datetime import datetime

#: No kind of item lists more than this, so that the overview costs the same however much is waiting.
MAX_ITEMS = 8


@dataclass(frozen=True)
class Item:
    kind: str
    title: str
    detail: str
    since: datetime | None
    next_action: str
    url: str
    urgent: bool = False
