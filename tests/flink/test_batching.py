"""What only the batching function does."""


def test_keys_are_gathered_into_few_requests(flink, service):
    job = flink.start_batching(f"{service.url}/dim/dim_user?_fields=id")
    keys = [1 + n % 100 for n in range(5000)]
    assert job.join(keys) == [{"id": key} for key in keys]
    assert service.metric("dimserve_lookups_total") == len(keys)
    assert 5 <= service.metric("dimserve_request_duration_seconds_count") <= len(keys) / 10


def test_a_join_can_drop_its_misses(flink, service):
    job = flink.start_batching(f"{service.url}/dim/dim_user?_fields=id", drop_misses=True)
    job.send([1, 999, None, 2])
    assert job.take(2) == [{"id": 1}, {"id": 2}]


def test_a_refusal_fails_the_job_at_once_with_its_reason(flink, service):
    job = flink.start_batching(f"{service.url}/dim/dim_usr")
    job.send([1])
    assert "unknown_table" in job.wait_for_failure()
    assert service.metric("dimserve_errors_total", code="unknown_table") == 1


def test_the_job_fails_once_its_patience_is_over(flink, service, start_proxy):
    proxy = start_proxy(service.port)
    job = flink.start_batching(f"http://127.0.0.1:{proxy.port}/dim/dim_user", patience_ms=200)
    with proxy.down():
        job.send([1])
        assert "gave up on" in job.wait_for_failure()
    assert job.waiting == []
