"""The secrets of a pasted unit or Compose file are found, and nothing else is touched."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tuner import InputError, read_command
from tuner.llamacpp.pasted.hiding import PLACEHOLDER, hide_secrets

SERVICE = "services:\n  a:\n    image: postgres\n    "
# Every part of a secret is marked with zz.
SECRETS = [
    "command: -m a.gguf --api-key zz",
    "command: -m a.gguf --api-key=zz,zz",
    "command: -m a.gguf --apikey 'zz zz'",
    "command: >\n      --api-key\n      zz\n      -c 1",
    "command:\n      - --api-key\n      - 'zz''zz #zz'",
    "command:\n      - --api-key zz",
    'command: [sh, -c, "llama-server -hft \\"zz zz\\" -c 1"]',
    "command: redis-server --requirepass zz",
    "command: --api-key ${KEY:-zz}",
    "command: --api-key ${K:-zz}",
    "command: sh -c 'llama-server --api-key $$K'\n    environment: {K: zz}",
    """command: [--mcp-servers-json, '{"a": {"env": {"B": "zz"}}}']""",
    "environment:\n      LLAMA_API_KEY: /zz/zz",
    "environment:\n      PGPASSWORD: zz, zz$$zz  # mine",
    "environment:\n      WEBUI_SECRET_KEY: &key zz",
    "environment:\n      - OPENAI_API_KEYS=zz;zz",
    'environment: ["DB_PASS=zz zz", A=1]',
    "environment:\n      TS_AUTHKEY: |\n        zz\n        zz\n    init: true",
    "environment:\n      DATABASE_URL: postgres://me:zz@zz@db/x",
    "environment:\n      URL: https://a.example/v1?x=1&api_key=zz&y=2",
    "environment:\n      DISCORD_WEBHOOK_URL: https://a.example/zz",
    """environment:\n      SETTINGS: '{"apiKey": "zz zz", "a": 1}'""",
    "environment:\n      A: sk-zzzzzzzzzzzzzzzzzzzz",
    "labels:\n      - traefik.http.middlewares.a.basicauth.users=zz:$$apr1$$zz",
    'healthcheck:\n      test: [CMD, curl, -H, "Authorization: Bearer zz", localhost]',
    "healthcheck:\n      test: curl -u me:zz localhost",
    "# command: -m a.gguf --api-key zz",
    "# - HF_TOKEN=zz",
    "# admin password: zz",
    "# the old one was zz3zzzzzzzzzzzzzzzzzzzzzzzzz",
    "command: --api-key zz12345zz  # clients send zz12345zz",
]
IN_UNITS = [
    "Environment=A=1 'LLAMA_API_KEY=zz zz'",
    "ExecStart=/bin/llama-server --api-key \\\n# why\n  zz -c 1",
    "Environment=K=zz\nExecStart=/bin/llama-server --api-key ${K}",
    'Environment="ARGS=-c 1 --api-key zz"',
    "ExecStart=/bin/sh -c 'HF_TOKEN=\"zz zz\" exec llama-server'",
    "ExecStart=/bin/docker run -e LLAMA_API_KEY=zz --env=HF_TOKEN=zz2 image",
    "SetCredential=key:zz",
    ";Environment=LLAMA_API_KEY=zz",
]
HARMLESS = [
    "command: --api-key-file /run/secrets/key --ssl-key-file key.pem",
    "command: --override-kv tokenizer.ggml.add_bos_token=bool:false",
    "command: --api-key ${KEY} -hft $HF_TOKEN --image-max-tokens 1024",
    """command: sh -c 'llama-server --api-key "$$(cat /run/secrets/key)"'""",
    "environment:\n      LLAMA_API_KEY: ${LLAMA_API_KEY:?Set it first}\n      HF_TOKEN: ${HF_TOKEN:-}",
    "environment: [HF_TOKEN, WEBUI_AUTH=False, MAX_TOKENS=4096, DB_PASSWORD_FILE=/run/x, AUTH_URL=http://a:80/b]",
    "secrets: [api_key]\n    user: 1000:1000\nsecrets:\n  api_key:\n    file: ./key.txt",
    "# auth: the proxy sees to it, with a Bearer token. Pass --api-key to do without.",
    "build: a@sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef",
    "depends_on:\n      auth:\n        condition: service_started",
    "volumes:\n      - ./keys:/keys\n      - secrets:/run/x",
]


@pytest.mark.parametrize(
    ("form", "text"), [*(("compose", SERVICE + part) for part in SECRETS), *(("systemd", part) for part in IN_UNITS)]
)
def test_a_secret_is_taken_out_and_can_be_put_back(form, text):
    hidden, secrets = hide_secrets(text, form)
    assert "zz" not in hidden
    assert PLACEHOLDER.sub(lambda placeholder: secrets[placeholder[1]], hidden) == text
    assert all("zz" in secret for secret in secrets.values())


@pytest.mark.parametrize("part", HARMLESS)
def test_what_only_speaks_of_a_secret_stays(part):
    assert hide_secrets(SERVICE + part, "compose") == (SERVICE + part, {})


def test_a_unit_s_ways_to_load_a_secret_stay():
    text = (
        "[Service]\nLoadCredential=key:/etc/Key\nExecStart=/bin/llama-server --api-key-file %d/key\nSecret=a,type=env\n"
    )
    assert hide_secrets(text, "systemd") == (text, {})


def test_a_password_that_is_also_the_name_of_an_image_leaves_that_alone():
    hidden, _ = hide_secrets(SERVICE + "environment: {A_PASSWORD: postgres, B: {A_PASSWORD: other}}", "compose")
    assert (
        hidden == SERVICE + "environment: {A_PASSWORD: __HIDDEN_A_PASSWORD__, B: {A_PASSWORD: __HIDDEN_A_PASSWORD_2__}}"
    )


PARTS = [*"\"'\\ \n\t#;:=${}[]&*|>-%a", "\\\n", "\n    ", "--api-key ", "TOKEN=", "key: ", "\\u00e9", "\\U7fffffff"]


@pytest.mark.slow
@settings(max_examples=150)
@given(st.lists(st.sampled_from(PARTS), max_size=12).map("".join))
def test_any_file_is_read_or_refused(noise):
    for start in ("[Service]\nExecStart=/bin/llama-server", "services:\n  a:\n    command: llama-server"):
        with contextlib.suppress(InputError):
            file = read_command(f"{start} -m a.gguf --api-key zz {noise}").for_tuning().file
            assert file is None or "zz" not in file.text
