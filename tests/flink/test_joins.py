"""What the SQL lookup join and the batching function both do. No job is ever restarted."""

import socket

from servers import free_port, wait_until
from servers.waiting import PATIENCE


def user(number):
    return {"id": number, "name": f"user {number}", "email": f"user{number}@example.com"}


def ids(numbers):
    return [{"id": number} for number in numbers]


def test_rows_and_misses_come_in_the_order_of_the_stream(start_join, start):
    job = start_join(start(read_token="se+cr/et="), "dim_user", id="BIGINT")
    numbers = [None, 7, 7, *(n * 37 % 150 for n in range(1200))]
    assert job.join(ids(numbers)) == [user(n) if n in range(1, 101) else None for n in numbers]


def test_a_key_of_a_date_and_any_text(start_join, postgres, start):
    cities = ["北京", "Zoë 🙂", "a b", "a+b", "a&day=1#?", "100%_", "it's \"\\", ""]
    days = ["2024-02-29", "1969-12-31", "1970-01-01", "9999-12-31"]
    keys = [{"city": city, "day": day} for city in cities for day in days]
    rows = [key | {"n": n} for n, key in enumerate(keys)]
    postgres.execute("CREATE TABLE dim_rate (city text, day date, n int, PRIMARY KEY (city, day))")
    for row in rows:
        postgres.execute("INSERT INTO dim_rate VALUES (%(city)s, %(day)s, %(n)s)", row)
    job = start_join(start(), "dim_rate", city="STRING", day="DATE")

    assert job.join(keys) == rows
    absent = [("北京", "2024-03-01"), ("南京", days[0]), ("北京", None), ("no\0text", days[0])]
    assert job.join([{"city": city, "day": day} for city, day in absent]) == [None] * 4


def test_changes_reach_a_running_job(start_join, postgres, service):
    job = start_join(service, "dim_user", id="BIGINT")
    assert job.join(ids([1, 2, 101])) == [user(1), user(2), None]

    postgres.execute("""
        UPDATE dim_user SET name = 'new' WHERE id = 1;
        DELETE FROM dim_user WHERE id = 2;
        INSERT INTO dim_user VALUES (101, 'user 101', 'user101@example.com')
    """)
    for number in (1, 2, 101):
        service.evict("dim_user", id=number)
    assert job.join(ids([1, 2, 101])) == [user(1) | {"name": "new"}, None, user(101)]


def test_a_job_outlasts_a_crash_and_a_restart(start_join, start):
    service = start(listen=f"127.0.0.1:{free_port()}")
    job = start_join(service, "dim_user", id="BIGINT")
    numbers = range(1, 101)
    assert job.join(ids(numbers)) == [*map(user, numbers)]

    for end in (service.kill, service.stop):
        end()
        job.send(ids(numbers))
        # So that the job has met the failure before dimserve is back.
        with socket.create_server((service.host, service.port)) as listener:
            listener.settimeout(PATIENCE)
            listener.accept()[0].close()
        service.start()
        assert job.take(100) == [*map(user, numbers)]


def test_a_503_is_retried_and_is_no_miss(start_join, postgres, postgres_proxy, start):
    service = start(database=postgres.url_through(postgres_proxy), deadline="200ms")
    job = start_join(service, "dim_user", id="BIGINT")
    assert job.join(ids([1])) == [user(1)]

    with postgres_proxy.down():
        before = service.metric("dimserve_errors_total", code="unavailable")
        job.send(ids([2]))
        # The connector, left to its defaults, gives up after four.
        wait_until(lambda: service.metric("dimserve_errors_total", code="unavailable") > before + 4)
        assert job.waiting == []
    assert job.take(1) == [user(2)]
