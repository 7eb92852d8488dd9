"""Reading checkpoints at s3:// addresses, from a real server."""

import http.client
import json
import os
import re
import threading
import urllib.parse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from conftest import FULL, ROOT
from s3_server import KEY_ID, SECRET

SAMPLES = ROOT / "fixtures/checkpoints"
NO_KEYS = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}


def error_document(code, more=""):
    return f"<Error><Code>{code}</Code><Message>On purpose.</Message>{more}</Error>".encode()


class Relay(BaseHTTPRequestHandler):
    """Stands before the real server. Its `meddle` may answer instead, or change the real answer."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        connection = http.client.HTTPConnection("127.0.0.1", self.server.target)
        connection.request(self.command, self.path, headers=dict(self.headers))
        answer = connection.getresponse()
        return answer.status, dict(answer.headers), answer.read()

    def do_GET(self):
        status, headers, body = self.server.meddle(self) or self.forward()
        self.server.seen.append((self.command, self.path, len(body)))
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            if name != "Transfer-Encoding":
                self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET


@pytest.fixture
def relay(bucket):
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as own:
        own.target, own.seen, own.meddle = bucket.server.port, [], lambda request: None
        threading.Thread(target=own.serve_forever, args=[0.01], daemon=True).start()
        bucket.environment["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{own.server_port}"
        yield own
        own.shutdown()


def safetensors(sizes, change=None):
    data = bytearray(bytes(range(251)) * (sum(sizes) // 251 + 1))[: sum(sizes)]
    if change is not None:
        data[change] ^= 1
    header, at = {}, 0
    for number, size in enumerate(sizes):
        header[f"layer{number}.weight"] = {"dtype": "U8", "shape": [size], "data_offsets": [at, at + size]}
        at += size
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


@pytest.mark.parametrize("sample", ["hf_trainer", "hf_sharded_safetensors", "dcp_2rank", "pt_views"])
def test_a_checkpoint_in_s3_reads_as_it_does_on_the_disk(bucket, sample):
    address = bucket.upload(SAMPLES / sample, "a b+é%2F&=?#/ckpt")
    there = bucket.answer("inspect", address, "--verify", "--sha256", "--all")
    here = bucket.answer("inspect", SAMPLES / sample, "--verify", "--sha256", "--all")
    assert json.dumps(there, ensure_ascii=False).replace(address, "") == json.dumps(
        here, ensure_ascii=False
    ).replace(str(SAMPLES / sample), "")
    assert bucket.answer("diff", address + "/", SAMPLES / sample)["status"] == "PASS"


def test_diff_and_classify_find_one_flipped_bit_wherever_it_lies(bucket):
    sizes = [100, 3 << 20, 23 << 20, 17000]
    first = bucket.put("a.safetensors", safetensors(sizes))
    for place, layer in [(0, 0), (17 << 20, 2), (sum(sizes) - 1, 3)]:
        second = bucket.put("b.safetensors", safetensors(sizes, place))
        differences = bucket.answer("diff", first, second)["differences"]
        assert [each["key"] for each in differences] == [f"layer{layer}.weight"]
    assert bucket.answer("classify", first, second)["status"] == "PASS"
    assert bucket.answer("classify", first, second, "--values")["status"] == "FAIL"


def test_inspect_fetches_only_headers_and_diff_fetches_each_byte_about_once(bucket, relay):
    content = safetensors([1 << 20] * 8 + [40 << 20])
    address = bucket.put("model.safetensors", content)
    assert bucket.answer("inspect", address)["status"] == "PASS"
    assert sum(size for _, _, size in relay.seen) <= 64 << 10
    relay.seen.clear()
    assert bucket.answer("diff", address, bucket.put("copy.safetensors", content))["status"] == "PASS"
    assert sum(size for _, _, size in relay.seen) <= 2 * len(content) * 1.1
    assert {method for method, _, _ in relay.seen} == {"HEAD", "GET"}


@FULL
def test_a_listing_of_several_pages_is_read_to_its_end(bucket):
    bucket.put("many/model.safetensors", safetensors([8]))
    for number in range(1005):
        bucket.put(f"many/{number:04}.json", b'{"a": 1}')
    assert len(bucket.answer("inspect", bucket.address("many"))["files"]) == 1006


def test_an_empty_page_is_not_taken_for_the_last(bucket, relay):
    address = bucket.upload(SAMPLES / "hf_trainer/ckpt", "run")
    page = "<ListBucketResult><IsTruncated>true</IsTruncated>{}</ListBucketResult>"

    def with_token(token):
        def meddle(request):
            if "prefix=run%2F" in request.path and "continuation-token" not in request.path:
                return 200, {}, page.format(token).encode()

        return meddle

    # To SeaweedFS a token is the name after which to go on.
    relay.meddle = with_token("<NextContinuationToken>run/!</NextContinuationToken>")
    assert bucket.answer("diff", address, SAMPLES / "hf_trainer/ckpt")["status"] == "PASS"
    relay.meddle = with_token("")
    assert "cut the listing short" in bucket.error("inspect", address)


@pytest.mark.parametrize(
    "status, code", [(503, "SlowDown"), (500, "InternalError"), (400, "RequestTimeout"), (429, ""), (206, "")]
)
def test_throttling_passing_errors_and_broken_transfers_are_retried(bucket, relay, tmp_path, status, code):
    (tmp_path / "model.safetensors").write_bytes(content := safetensors([50000]))
    address = bucket.put("model.safetensors", content)
    failed = set()

    def meddle(request):
        if "range" not in request.headers or request.headers["range"] in failed:
            return None
        failed.add(request.headers["range"])
        if status != 206:
            return status, {}, error_document(code)
        request.close_connection = True
        _, headers, body = request.forward()
        return 206, headers, b"\xff" * (len(body) // 2)

    relay.meddle = meddle
    assert bucket.answer("diff", address, tmp_path / "model.safetensors")["status"] == "PASS"
    assert failed


def test_a_store_that_keeps_failing_is_an_error_and_no_checkpoint_is_blamed(bucket, relay):
    for step in (2, 4):
        bucket.upload(SAMPLES / "hf_trainer", f"run/checkpoint-{step}")
    relay.meddle = lambda request: "checkpoint-4/" in request.path and (503, {}, error_document("SlowDown"))
    for words in (["audit"], ["audit", "--latest"], ["inspect", "--verify"]):
        message = bucket.error(*words, bucket.address("run"), AWS_MAX_ATTEMPTS="2")
        assert re.search(r"checkpoint-4/.*: the server answers 503.*after 2 attempts", message)


def test_a_missing_key_or_bucket_is_named_and_not_retried(bucket, relay):
    bucket.put("run-2/model.safetensors", safetensors([8]))
    assert f"{bucket.address('run')}: cannot open: there is no such object" in bucket.error(
        "inspect", bucket.address("run")
    )
    assert len(relay.seen) <= 3
    assert "NoSuchBucket" in bucket.error("audit", "--latest", "s3://no-such-bucket/run")
    first_start = bucket.call("audit", "--latest", bucket.address("run"))
    assert (first_start.returncode, first_start.stdout) == (1, "")
    address = bucket.upload(SAMPLES / "hf_sharded_safetensors", "sharded")
    shard = next(key for key in bucket.keys() if "-00002-of-" in key)
    bucket.client.delete_object(Bucket=bucket.name, Key=shard)
    assert f"{bucket.address(shard)}: the shard is missing" in bucket.error("inspect", address)


@pytest.mark.parametrize("change", ["replaced", "deleted", "replaced on a server that ignores If-Match"])
def test_an_object_that_changes_while_it_is_read_is_an_error(bucket, relay, tmp_path, change):
    (tmp_path / "model.safetensors").write_bytes(content := safetensors([50000]))
    address = bucket.put("model.safetensors", content)

    def meddle(request):
        if request.headers.get("range", "bytes=0-").startswith("bytes=0-"):
            return None
        if "ignores" in change:
            status, headers, body = request.forward()
            return (
                status,
                {name: '"1"' if name.lower() == "etag" else headers[name] for name in headers},
                body,
            )
        bucket.client.delete_object(Bucket=bucket.name, Key="model.safetensors")
        if change == "replaced":
            bucket.put("model.safetensors", safetensors([50000], 5))

    relay.meddle = meddle
    message = bucket.error("diff", address, tmp_path / "model.safetensors")
    assert re.search(f"{address}: byte .*: the object was replaced or deleted while it was read", message)


def test_a_bucket_in_another_region_is_followed_there(bucket, relay):
    address = bucket.put("model.safetensors", safetensors([8]))
    moved = 301, {"x-amz-bucket-region": "eu-north-1"}, error_document("PermanentRedirect")
    relay.meddle = lambda request: "/eu-north-1/s3/" not in request.headers["authorization"] and moved
    assert bucket.answer("inspect", address, "--verify")["status"] == "PASS"


def test_audit_passes_over_an_upload_that_was_cut_off(bucket):
    for step in (2, 4):
        bucket.upload(SAMPLES / "hf_trainer", f"run/checkpoint-{step}")
    bucket.put("run/checkpoint-2/", b"")
    cut = next(key for key in bucket.keys() if "checkpoint-4" in key and key.endswith("trainer_state.json"))
    bucket.client.delete_object(Bucket=bucket.name, Key=cut)
    before = bucket.keys()
    latest = bucket.call("audit", "--latest", bucket.address("run/")).stdout.strip()
    assert latest.startswith(bucket.address("run/checkpoint-2"))
    rows = bucket.answer("audit", bucket.address("run"))["checkpoints"]
    assert [row["status"] for row in rows] == ["PASS", "FAIL"]
    assert bucket.keys() == before


def test_credentials_come_from_a_profile_its_process_or_the_aws_cli(bucket, tmp_path):
    address = bucket.put("model.safetensors", safetensors([8]))
    endpoint = bucket.environment.pop("AWS_ENDPOINT_URL")
    program = tmp_path / "aws"
    program.write_text(
        f"#!/bin/sh\necho '{json.dumps({'AccessKeyId': KEY_ID, 'SecretAccessKey': SECRET})}'\n"
    )
    program.chmod(0o755)
    (tmp_path / "config").write_text(
        f"[profile keys]\nservices = lab\n[services lab]\ns3 =\n  endpoint_url = {endpoint}\n"
        f"[profile process]\nendpoint_url = {endpoint}\ncredential_process = {program}\n"
        f"[profile sso]\nendpoint_url = {endpoint}\n"
    )
    (tmp_path / "keys").write_text(f"[keys]\naws_access_key_id={KEY_ID}\naws_secret_access_key={SECRET}\n")
    files = {"AWS_CONFIG_FILE": tmp_path / "config", "AWS_SHARED_CREDENTIALS_FILE": tmp_path / "keys"}
    for profile, path in [("keys", ""), ("process", ""), ("sso", tmp_path)]:
        answer = bucket.answer("inspect", address, AWS_PROFILE=profile, PATH=path, **files, **NO_KEYS)
        assert answer["status"] == "PASS"
    assert "no credentials were found" in bucket.error(
        "inspect", address, AWS_PROFILE="sso", PATH=os.devnull, **files, **NO_KEYS
    )


def test_a_refusal_shows_no_credential(bucket, relay):
    address = bucket.put("model.safetensors", safetensors([8]))
    assert "403" in bucket.error("inspect", address, AWS_SECRET_ACCESS_KEY="wrong-1f8e2c7a9b")
    token = "IQoJb3JpZ2luX2VjEJr9x7Lq2Zt5Vb8Nn4"

    def meddle(request):
        echo = urllib.parse.quote(request.headers["x-amz-security-token"])
        return 400, {}, f"<Error><Code>InvalidToken</Code><Message>{echo}</Message></Error>".encode()

    relay.meddle = meddle
    message = bucket.error("inspect", address + "/", AWS_SESSION_TOKEN=token)
    assert "InvalidToken" in message
    assert token not in message


def test_a_certificate_is_verified(bucket):
    address = bucket.put("model.safetensors", safetensors([8]))
    bucket.environment["AWS_ENDPOINT_URL"] = f"https://127.0.0.1:{bucket.server.tls_port}"
    assert "certificate" in bucket.error("inspect", address)
    assert bucket.answer("inspect", address, AWS_CA_BUNDLE=bucket.server.certificate)["status"] == "PASS"
