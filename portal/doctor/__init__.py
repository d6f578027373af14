"""`saltern doctor`: tries each dependency and permission of one kind of process. It changes nothing."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    #: A warning is for what Saltern can run without.
    verdict: Literal["ok", "warning", "failed"]
    subject: str
    #: Never a secret, and never a URL that could hold one.
    seen: str
    remedy: str = ""

    def __str__(self) -> str:
        line = f"{self.verdict:8} {self.subject}: {self.seen}"
        return f"{line}\n{'':8} To mend: {self.remedy}" if self.remedy else line
