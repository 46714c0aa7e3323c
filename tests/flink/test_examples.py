"""examples/flink, run as docs/flink.md says, on the tables of `dimserve demo`."""

import re
import shutil

import pytest

from servers import REPOSITORY
from servers.java import run_maven

EXAMPLES = REPOSITORY / "examples/flink"


@pytest.fixture
def demo(start_service):
    return start_service(subcommand="demo")


@pytest.fixture
def provinces(demo):
    """The name for each of the examples' orders, or None."""
    rows = demo.rows("dim_base_province", range(1, 41))
    names = {number: row and row["name"] for number, row in enumerate(rows, 1)}
    assert (names[1], names[32]) == ("北京", None)
    return names


def test_the_sql_script(flink, demo, provinces):
    script = (EXAMPLES / "lookup-join.sql").read_text().replace("127.0.0.1:8080", demo.address)
    assert demo.get("/tables/dim_base_province/flink.sql").text in script
    job = flink.start_sql(flink.new_job(), script)
    assert {row["province_id"]: row["name"] for row in job.take(40)} == provinces


@pytest.mark.timeout(600)  # Maven may have its plugins to download
def test_the_jar_that_maven_builds(flink, demo, provinces, tmp_path):
    copy = shutil.copytree(EXAMPLES, tmp_path / "flink", ignore=shutil.ignore_patterns("target"))
    run_maven(copy / "pom.xml", "package")
    flink.order("jar", jar=str(copy / "target/enrich-orders.jar"), argument=demo.url)
    printed = {int(n): name for n, name in re.findall(r"province (\d+) is (\S+)", flink.log)}
    assert printed == {number: name or "unknown" for number, name in provinces.items()}
