from servers.gateway import make_certificate

QUERY = "SELECT d.name FROM s JOIN dim_user FOR SYSTEM_TIME AS OF s.seen AS d ON d.id = s.id"


def test_a_join_over_https_with_a_private_certificate(flink, start, tmp_path):
    certificate, key = make_certificate(tmp_path, "dimserve")
    service = start(tls={"certificate": certificate, "key": key})
    definition = service.get("/tables/dim_user/flink.sql").text
    assert f"'url' = 'https://{service.address}/dim/dim_user" in definition

    trust = f"'gid.connector.http.security.cert.server' = '{certificate}',"
    definition = definition.replace("WITH (", f"WITH ({trust}")
    job = flink.start_lookup_join(definition, "id INT", QUERY)
    assert job.join([{"id": 1}]) == [{"name": "user 1"}]
