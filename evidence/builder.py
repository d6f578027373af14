"""Takes requested packs through to ready, and ready ones to the end of their retention."""

import base64
import logging
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime

from django.db import connection, transaction
from django.db.models import F
from django.utils import timezone

from audit import signing, verification
from audit.actors import System
from audit.chain import verify_chain
from audit.errors import Conflict
from audit.retries import Backoff
from evidence import manifest, storage
from evidence.actions.packs import fail_pack, finish_pack, remove_pack
from evidence.models import Pack
from evidence.pack.archive import write_contents, write_file
from evidence.pack.scope import Scope
from gateway.vault import VaultError

logger = logging.getLogger(__name__)

ACTOR = System("evidence")
BACKOFF = Backoff(first=10, longest=60, max_attempts=3)
BUILD_FAILED = "The evidence pack could not be built. See the slow worker's log for the cause."


def build_due() -> None:
    """The caller is the only builder, so a pack that is found `building` was left by a worker that died."""
    for pack in Pack.objects.filter(status__in=Pack.UNFINISHED, due_at__lte=timezone.now()).order_by("requested_at"):
        unfinished = Pack.objects.filter(pk=pack.pk, status__in=Pack.UNFINISHED)
        if BACKOFF.gives_up(pack.attempts):
            fail_pack(pack, actor=ACTOR, reason=f"{BUILD_FAILED} It was tried {BACKOFF.max_attempts} times.")
        elif unfinished.update(status=Pack.Status.BUILDING, attempts=F("attempts") + 1):
            try:
                _build(pack)
            except VaultError as error:
                problem, attempts = f"It cannot be signed. {error}", pack.attempts
            except Exception:
                logger.exception("Building %s failed.", pack)
                problem, attempts = BUILD_FAILED, pack.attempts + 1
            else:
                continue
            unfinished.update(
                status=Pack.Status.QUEUED, error=problem, attempts=attempts, due_at=BACKOFF.retry_at(attempts)
            )


def end_retention() -> None:
    for pack in Pack.objects.filter(status=Pack.Status.READY, kept_until__lte=timezone.now()):
        with suppress(Conflict):  # Someone removed it in the meantime.
            remove_pack(pack, actor=ACTOR, reason="Its retention ended.")
    storage.delete_unwanted()


def _build(pack: Pack) -> None:
    signing.public_keys()  # A sealed Vault shows now, and not after minutes of work.
    verdict = verification.verify()
    with tempfile.TemporaryFile() as file:
        with zipfile.ZipFile(file, "w") as archive:
            with _snapshot() as taken_at:
                if verdict.ok:
                    verdict = replace(verify_chain(after=verdict), warning=verdict.warning)
                contents = write_contents(archive, Scope(pack, taken_at, verdict))
            signed = manifest.encode(contents)
            signature = signing.sign(signed)
            write_file(archive, manifest.NAME, [signed])
            write_file(archive, manifest.SIGNATURE_NAME, [base64.b64decode(signature.value)])
        key = next(key for key in signing.public_keys() if key.version == signature.key_version)
        size, sha256 = storage.store(pack, file)
    built = {"size": size, "sha256": sha256, "key_fingerprint": manifest.fingerprint(base64.b64decode(key.value))}
    finish_pack(pack, actor=ACTOR, taken_at=taken_at, gaps=contents.gaps, **built)


@contextmanager
def _snapshot() -> Iterator[datetime]:
    """Every query inside sees the database as of one moment, and no writer waits for it."""
    is_outermost = not connection.in_atomic_block
    with transaction.atomic(), connection.cursor() as cursor:
        if is_outermost:  # PostgreSQL lets only a transaction's first statement choose.
            cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        cursor.execute("SELECT 1")  # The snapshot is taken by the first query.
        yield timezone.now()
