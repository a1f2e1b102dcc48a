"""The variables that make the usual tools in a sandbox use the proxy, and trust it."""

import shlex

from action_executor.protocol import PROXY_PORT, TRUST_FILE
from orchestrator.egress.rules import Binding, Rules, bracketed, parse_entry

_LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
_TRUST_VARIABLES = (
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    # A `cafile` in the image's npmrc would replace Node's roots, the extra ones included.
    "npm_config_cafile",
    "DENO_CERT",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "HTTPLIB2_CA_CERTS",
    "CONDA_SSL_VERIFY",
)


def sandbox_environment(rules: Rules, *, direct: bool, own_roots: bool = False) -> dict[str, str]:
    """A `direct` sandbox has a network of its own, and needs the proxy only for bound secrets.

    `own_roots` says that the operator has authorities, which any sandbox with a network must trust.
    """
    trusting = rules.bindings or (own_roots and (direct or rules.allow))
    trust = dict.fromkeys(_TRUST_VARIABLES, TRUST_FILE) if trusting else {}
    if direct and not rules.bindings:
        return trust
    url = f"http://127.0.0.1:{PROXY_PORT}"
    # A loopback name that the profile lists means the service's machine. The others stay the sandbox's own.
    listed = {entry.host for entry in rules.entries}
    bypass = ",".join(host for host in _LOOPBACK if host not in listed)
    variables = {"http_proxy": url, "https_proxy": url, "no_proxy": bypass}
    variables |= {name.upper(): value for name, value in variables.items()}
    variables["NODE_USE_ENV_PROXY"] = "1"
    if rules.bindings:
        # Git takes the first helper that answers, so a revoked secret must not come before a live one.
        bindings = sorted(rules.bindings, key=lambda binding: binding.value is None)
        variables["GIT_CONFIG_COUNT"] = str(len(bindings))
        for number, binding in enumerate(bindings):
            variables[f"GIT_CONFIG_KEY_{number}"] = "credential.helper"
            variables[f"GIT_CONFIG_VALUE_{number}"] = _credential_helper(binding)
    return variables | trust


def _credential_helper(binding: Binding) -> str:
    """It matches hosts itself: git's `credential.URL` cannot say "any port" or "any depth of subdomain"."""
    patterns = [
        f"{scheme}://{'*.' * entry.wildcard}'{bracketed(entry.host)}'{port}"
        for entry in map(parse_entry, binding.hosts)
        for scheme, default in (("https", 443), ("http", 80))
        if scheme == "https" or entry.plain
        for port in [f":{entry.port or '*'}", *([""] if entry.port in (None, default) else [])]
    ]
    return (
        '!f() { test "$1" = get || return 0; u=x-access-token; while IFS== read -r k v; do '
        "case $k in protocol) p=$v;; host) h=$v;; username) u=$v;; esac; done; "
        f'case "$p://$h" in {"|".join(patterns)}) '
        f"""printf 'username=%s\\npassword=%s\\n' "$u" {shlex.quote(binding.placeholder)};; esac; }}; f"""
    )
