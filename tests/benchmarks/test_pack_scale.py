"""Time and memory of a pack as the change records grow tenfold.

RECORDS=1000000 pytest tests/benchmarks/test_pack_scale.py -s
"""

import os
import time
import tracemalloc

from audit.actions import Entry, audited_transaction
from audit.bulk import BATCH, record_many
from audit.models import ChangeRecord
from evidence import tasks
from tests.cast import SETUP
from tests.evidence.packs import ask

RECORDS = int(os.environ.get("RECORDS", 1_000_000))


def test_memory_stays_flat_as_the_records_grow(cast, vault_as, transactional_db):
    vault_as("worker")
    entry, peaks = Entry("test.written", cast.tenant(), after={"rpm": 100}, reason="For the benchmark"), []
    # The first size only loads the templates.
    for size in (0, RECORDS // 10, RECORDS):
        while (lacking := size - ChangeRecord.objects.count()) > 0:
            audited_transaction(record_many)(SETUP, [entry] * min(lacking, BATCH))
        pack, started = ask(cast.auditor), time.process_time()
        tracemalloc.start()
        tasks.build_packs()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        pack.refresh_from_db()
        seconds = time.process_time() - started
        print(f"{size:,} records: {seconds:.1f} s of CPU while traced, peak {peaks[-1]:,} B, file {pack.size:,} B")
    assert peaks[2] < 2 * peaks[1]
