def ok(observation):
    assert observation.status == "ok", (observation.error, observation.stderr, observation.content)
    assert observation.exit_code in (None, 0), observation.stdout + observation.stderr
    return observation


def refusal(observation):
    """Its error's code."""
    assert observation.status == "error", observation.status
    return observation.error.code
