"""The compose file and the Kubernetes example, as far as they go with no engine and no cluster."""

import re
import shutil
import signal

import kubernetes_validate
import pytest
import yaml

from servers import REPOSITORY, Dimserve, PostgresDatabase, wait_until
from servers.dimserve import BINARY, clean_environment
from trees import run

COMPOSE = REPOSITORY / "examples/compose/compose.yaml"
KUBERNETES = REPOSITORY / "examples/kubernetes/dimserve.yaml"
SECRETS = {"POSTGRES_PASSWORD": "p@ss/word", "DIMSERVE_ADMIN_TOKEN": "token"}


class Container(Dimserve):
    """Runs a container's arguments on a free port. `files` has the text of its mounts, by path."""

    def __init__(self, arguments, files, env):
        super().__init__(env=env | {"DIMSERVE_LISTEN": "127.0.0.1:0"})
        self.arguments = arguments
        for number, (path, text) in enumerate(files.items()):
            copy = self.folder / str(number)
            copy.write_text(text)
            self.arguments = [copy if word == path else word for word in self.arguments]

    def command(self):
        return [BINARY, *self.arguments]


def compose_config(folder, secrets, status=0):
    """What Compose makes of the file, or its complaint, with these in its .env file."""
    (folder / ".env").write_text("".join(f"{name}={value}\n" for name, value in secrets.items()))
    script = 'docker-compose --env-file "$0" --file "$1" config 2>&1'
    env = {name: value for name, value in clean_environment().items() if name not in SECRETS}
    return run("sh", "-c", script, folder / ".env", COMPOSE, env=env, status=status)


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    return yaml.safe_load(compose_config(tmp_path_factory.mktemp("compose"), SECRETS))["services"]


def mounts_of(service):
    """The file on the host, by its path in the container."""
    return dict(reversed(volume.split(":")[:2]) for volume in service["volumes"])


@pytest.mark.parametrize("missing", SECRETS)
def test_compose_has_no_default_secret(missing, tmp_path):
    assert "choose a " in compose_config(tmp_path, SECRETS | {missing: ""}, status=1)


def test_the_composed_servers_follow_a_change(services, start_postgres, start_redis, cleanup):
    postgres = start_postgres(
        password=services["postgres"]["environment"]["POSTGRES_PASSWORD"],
        **dict(flag[2:].split("=") for flag in services["postgres"]["command"][1:]),
    )
    redis = start_redis(*services["redis"]["command"][1:])
    env = dict(services["dimserve"]["environment"])
    for name, address, port in [
        ("DIMSERVE_DATABASE", "postgres:5432", postgres.server.port),
        ("DIMSERVE_REDIS", "redis:6379", redis.port),
    ]:
        assert address in env[name]
        env[name] = env[name].replace(address, f"127.0.0.1:{port}")
    files = {
        path: (COMPOSE.parent / source).read_text()
        for path, source in mounts_of(services["dimserve"]).items()
    }
    service = cleanup.enter_context(Container(services["dimserve"]["command"], files, env)).start()
    service.wait_for_health("ok")
    service.wait_for_tier("memory", "dim_base_province", id=1)

    with PostgresDatabase(postgres.server, "postgres") as database:
        database.execute("UPDATE dim_base_province SET name = 'new' WHERE id = 1")
    wait_until(lambda: service.row("dim_base_province", id=1)["name"] == "new", "the change")
    assert service.delete("/admin/cache").status == 401
    service.evict()


def test_the_composed_prometheus_finds_its_rules(services, tmp_path):
    for path, source in mounts_of(services["prometheus"]).items():
        shutil.copy(source, tmp_path / path.removeprefix("/etc/prometheus/"))
    assert "1 rule files found" in run("promtool", "check", "config", tmp_path / "prometheus.yml")
    [ours], [usual] = (
        yaml.safe_load((folder / "prometheus.yml").read_text())["scrape_configs"]
        for folder in (tmp_path, REPOSITORY / "conf")
    )
    assert ours["job_name"] == usual["job_name"]  # by which the rules select


@pytest.fixture(scope="module")
def objects():
    return {found["kind"]: found for found in yaml.safe_load_all(KUBERNETES.read_text())}


@pytest.fixture(scope="module")
def pod(objects):
    return objects["Deployment"]["spec"]["template"]["spec"]


def test_the_objects_fit_the_schemas_of_kubernetes(objects):
    for found in objects.values():
        kubernetes_validate.validate(found, "1.34", strict=True)


def test_the_objects_refer_to_each_other(objects, pod):
    deployment, service = objects["Deployment"]["spec"], objects["Service"]["spec"]
    labels = deployment["template"]["metadata"]["labels"]
    assert service["selector"] == deployment["selector"]["matchLabels"] == labels
    assert objects["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"] == labels

    [container] = pod["containers"]
    [port] = container["ports"]
    probed = {value["httpGet"]["port"] for name, value in container.items() if "Probe" in name}
    assert probed == {service["ports"][0]["targetPort"]} == {port["name"]}
    settings = objects["ConfigMap"]["data"]["dimserve.conf"]
    assert f'"0.0.0.0:{port["containerPort"]}"' in settings

    drain = int(re.search(r'drain = "(\d+)s"', settings)[1])
    probe = container["readinessProbe"]
    assert probe["periodSeconds"] * probe["failureThreshold"] < drain
    assert drain + 3 < pod["terminationGracePeriodSeconds"]  # the default `deadline`


def test_the_probes_ignore_an_outage_and_see_a_drain(
    objects, pod, private_postgres, redis, cleanup
):
    private_postgres.execute(
        "CREATE TABLE dim_a (id int PRIMARY KEY); INSERT INTO dim_a VALUES (1)"
    )
    [container] = pod["containers"]
    folder = container["volumeMounts"][0]["mountPath"]
    files = {f"{folder}/{name}": text for name, text in objects["ConfigMap"]["data"].items()}
    secret = {"DIMSERVE_DATABASE": private_postgres.url, "DIMSERVE_REDIS": redis.url}
    service = cleanup.enter_context(Container(container["args"], files, secret)).start()

    def probes():
        kinds = ("startup", "liveness", "readiness")
        return [service.get(container[f"{kind}Probe"]["httpGet"]["path"]).status for kind in kinds]

    service.wait_for_health("ok")
    for server in (private_postgres.server, redis):
        server.stop()
    service.wait_for_health("down")
    assert probes() == [200, 200, 200]
    for server in (private_postgres.server, redis):
        server.start()
    service.wait_for_health("ok")

    service.process.send_signal(signal.SIGTERM)
    service.wait_for_log("draining")
    assert probes() == [200, 200, 503]
    answer = service.lookup("dim_a", id=1)
    assert (answer.json(), answer.headers["Connection"]) == ({"id": 1}, "close")
