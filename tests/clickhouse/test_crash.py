"""The benchmark's trial, at a small size."""

from bench.clickhouse_records import COLUMNS, Records
from bench.clickhouse_trial import Trial, stored_totals


def test_counts_and_sums_equal_the_sources_after_a_kill(clickhouse, kafka, start_service):
    records = Records(30_000)
    trial = Trial(records, kafka, clickhouse)
    # Small fetches make several batches of so few rows.
    trial.settings["feeds"][0]["properties"] += [
        "queued.max.messages.kbytes=256",
        "max.partition.fetch.bytes=65536",
    ]
    service = start_service(**trial.settings)

    trial.crash(service)
    service.start()
    trial.topic.wait_until_consumed()

    for table in COLUMNS:
        totals = stored_totals(clickhouse, table)
        assert totals == records.totals(table)
        assert sum(month.rows for month in totals.values()) == 14_700
