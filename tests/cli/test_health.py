import json


def test_doctor_reports_a_healthy_server(ctl, client):
    checks = {check["name"]: check["detail"] for check in ctl.json("doctor")}
    assert client.info().installation in checks["server"]


def test_doctor_names_a_bad_setting(serverless):
    assert (
        b"max_conversations" in serverless("doctor", status=1, ORCHESTRATOR_MAX_CONVERSATIONS="many").stdout
    )


def test_doctor_says_why_no_server_starts(serverless, tmp_path):
    no_engine = {"PATH": str(tmp_path), "DOCKER_HOST": f"unix://{tmp_path}/none.sock"}
    checks = {c["name"]: c for c in json.loads(serverless("doctor", "--json", status=1, **no_engine).stdout)}
    assert "install Docker" in checks["server"]["detail"]
    assert (checks["state folder"]["ok"], checks["server"]["ok"], checks["docker"]["ok"]) == (
        True,
        False,
        False,
    )
