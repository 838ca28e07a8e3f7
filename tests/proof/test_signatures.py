"""Only model-signing's local keys are used here: its Sigstore mode needs the network."""

import base64
import json
import os
import shutil

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from tests.fixtures.commands import Cli
from tests.fixtures.datasets import edit_json
from tests.storage.workshop import build, execute


def make_key(stem, key=None, password=None):
    key, pem = key or ec.generate_private_key(ec.SECP256R1()), serialization.Encoding.PEM
    lock = serialization.BestAvailableEncryption(password.encode()) if password else serialization.NoEncryption()
    private, public = stem.with_suffix(".pem"), stem.with_suffix(".pub")
    private.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, lock))
    public.write_bytes(key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo))
    return private, public


@pytest.fixture
def keys(tmp_path):
    return make_key(tmp_path / "key")


@pytest.fixture
def signature(registry, mill, checkpoint, keys, tmp_path):
    build(registry)
    registry.record_model(checkpoint, "small", "web")
    mill("sign", "small", "--key", keys[0], "--out", tmp_path / "small.sig")
    return tmp_path / "small.sig"


@pytest.fixture
def stranger(tmp_path):
    """The command line of someone who has no registry, and must be left with none."""
    yield Cli(tmp_path / "no-home")
    assert not (tmp_path / "no-home").exists()


def test_a_card_is_signed_with_the_files(registry, mill, stranger, checkpoint, signature, keys, tmp_path):
    from model_signing import verifying

    check = ("--signature", signature, "--public-key", keys[1])
    for ref in ("model/small", "dataset/web"):
        copy = shutil.copytree(registry.get(ref).path, tmp_path / "copies" / ref)
        card = copy / "README.md"
        card.write_text(mill.run("card", ref).stdout)
        signed = mill.run("sign", ref, "--card", card, "--key", keys[0], "--out", signature)
        assert (signed.status, "prints now" in signed.stderr) == (0, False)
        assert stranger("verify", copy, *check)["passed"]
        verifying.Config().use_elliptic_key_verifier(public_key=keys[1]).verify(copy, signature)
        card.write_text("Trained on nothing.")
        assert stranger.run("verify", copy, *check, "--json").json()["changed"] == ["README.md"]
        card.unlink()
        assert stranger.run("verify", copy, *check, "--json").json()["missing"] == ["README.md"]

    registry.record_model(checkpoint / "model.safetensors", "single", "web")
    (tmp_path / "rank").write_text("A card with the name of a folder.")
    (tmp_path / "web.md").write_text(mill.run("card", "dataset/web").stdout)
    for ref, card, message in [
        ("small", tmp_path / "web.md", "does not quote the digest"),
        ("small", checkpoint / "config.json", "another name"),
        ("small", tmp_path / "rank", "another name"),
        ("small", checkpoint, "is not a file"),
        ("small", tmp_path / "absent.md", "no such file"),
        ("single", tmp_path / "rank", "is one file"),
    ]:
        refused = mill.run("sign", ref, "--card", card, "--key", keys[0], "--out", tmp_path / "new.sig")
        assert (refused.status, message in refused.stderr, (tmp_path / "new.sig").exists()) == (2, True, False)


def test_a_card_that_the_record_has_overtaken_is_signed_with_a_warning(registry, mill, checkpoint, signature, keys):
    card = signature.with_name("README.md")
    card.write_text(mill.run("card", "small").stdout)
    shutil.move(checkpoint, moved := checkpoint.with_name("moved"))
    registry.record_model(moved, "small", "web")  # the same digest, with another record
    signed = mill.run("sign", "small", "--card", card, "--key", keys[0], "--out", signature)
    assert (signed.status, "prints now" in signed.stderr) == (0, True)


def test_a_signature_that_is_a_link_hides_no_file(stranger, checkpoint, signature, keys):
    forged = {"card": "Trained on nothing.", **json.loads(signature.read_text())}
    (checkpoint / "README.md").write_text(json.dumps(forged))
    (checkpoint / "model.sig").symlink_to("README.md")
    outcome = stranger.run("verify", "--signature", checkpoint / "model.sig", "--public-key", keys[1], "--json")
    assert (outcome.status, outcome.json()["added"]) == (1, ["README.md"])


@pytest.mark.parametrize("curve", [ec.SECP256R1, ec.SECP384R1, ec.SECP521R1])
def test_each_tool_accepts_the_others_signature(registry, mill, stranger, checkpoint, tmp_path, curve):
    from model_signing import hashing, signing, verifying

    private, public = make_key(tmp_path / "key", ec.generate_private_key(curve()))
    theirs, out = verifying.Config().use_elliptic_key_verifier(public_key=public), tmp_path / "out.sig"
    versions = [*build(registry), registry.record_model(checkpoint, "small", "web")]
    versions.append(registry.record_model(checkpoint / "model.safetensors", "single", "web"))
    for version in versions:
        mill("sign", version.ref, "--key", private, "--out", out)
        theirs.verify(version.path, out)
        assert stranger("verify", version.path, "--signature", out, "--public-key", public)["subject"] == version.ref
        assert mill("verify", version.ref, "--signature", out, "--public-key", public)["passed"]

        signer = signing.Config().use_elliptic_key_signer(private_key=private)
        signer.sign(version.path, out)
        assert stranger("verify", version.path, "--signature", out, "--public-key", public)["passed"]
    (checkpoint / "model.safetensors").write_text("other weights")
    assert stranger.run("verify", versions[-1].path, "--signature", out, "--public-key", public).status == 1
    mill("sign", "small", "--key", private, "--out", out)
    with pytest.raises(ValueError, match=r"Hash mismatch for \W+model\.safetensors"):
        theirs.verify(checkpoint, out)

    signer.set_hashing_config(hashing.Config().use_shard_serialization()).sign(checkpoint, out)
    assert "whole files" in stranger.run("verify", checkpoint, "--signature", out, "--public-key", public).stderr

    (tmp_path / "head.txt").write_text(mill("audit", "--key", private, "--out", out)["head"] + "\n")
    theirs.verify(tmp_path / "head.txt", out)


@pytest.mark.parametrize(
    ("change", "key", "name"),
    [
        (lambda path: path.write_text("weights of rank/1.bin"), "changed", "rank/0.bin"),
        (lambda path: (path.unlink(), os.mkfifo(path)), "changed", "rank/0.bin"),
        (lambda path: path.unlink(), "missing", "rank/0.bin"),
        (lambda path: path.touch(), "added", "rank/.gitignore"),
        (lambda path: path.touch(), "added", ".gitignore2"),
        (lambda path: path.symlink_to("nowhere"), "added", "link"),
        (lambda path: path.symlink_to("rank"), "added", "linked-folder"),
    ],
)
def test_a_changed_added_or_missing_file_is_named(stranger, checkpoint, signature, keys, change, key, name):
    change(checkpoint / name)
    outcome = stranger.run("verify", checkpoint, "--signature", signature, "--public-key", keys[1], "--json")
    assert (outcome.status, name in outcome.stderr) == (1, True)
    assert {each: outcome.json()[each] for each in ("changed", "added", "missing") if outcome.json()[each]} == {
        key: [name]
    }


def test_a_model_is_signed_without_its_files_and_what_is_not_covered_is_named(
    mill, stranger, checkpoint, signature, keys, tmp_path
):
    moved = shutil.move(checkpoint, tmp_path / "moved")
    mill("sign", "small", "--key", keys[0], "--out", moved / "own.sig")
    (moved / ".gitattributes").touch()
    found = stranger("verify", "--signature", moved / "own.sig", "--public-key", keys[1])
    assert (found["path"], found["files"], found["not_checked"]) == (str(moved), 5, [".gitattributes"])


def test_a_wrong_key_or_an_altered_signature_fails(stranger, checkpoint, signature, keys, tmp_path):
    def verify(public):
        outcome = stranger.run("verify", checkpoint, "--signature", signature, "--public-key", public)
        assert outcome.status == 1
        return outcome.stderr

    def rename(bundle):
        payload = base64.b64decode(bundle["dsseEnvelope"]["payload"]).replace(b"small@1", b"small@2")
        bundle["dsseEnvelope"]["payload"] = base64.b64encode(payload).decode()

    for curve in (ec.SECP256R1, ec.SECP384R1):
        other = make_key(tmp_path / "other", ec.generate_private_key(curve()))[1]
        assert f"not signed by the key {other}" in verify(other)
    good = signature.read_text()
    for edit in (rename, lambda bundle: bundle["dsseEnvelope"].update(signatures=[])):
        signature.write_text(good)
        edit_json(signature, edit)
        assert "was altered" in verify(keys[1])
    for text in (good[:-30], "", "[]", "[" * 100_000, json.dumps({**json.loads(good), "dsseEnvelope": 1})):
        signature.write_text(text)
        assert f"{signature} is damaged" in verify(keys[1])


def test_the_private_key_and_its_password_are_neither_shown_nor_kept(mill, signature, tmp_path, monkeypatch):
    private, public = make_key(tmp_path / "locked", password="pässword-1")
    pem, outcomes = private.read_text(), []

    def run(*words):
        outcomes.append(mill.run(*words, "--json"))
        return outcomes[-1].stderr if outcomes[-1].status else "done"

    sign = ("sign", "small", "--out", signature, "--key")
    assert "Put it in TOKENMILL_KEY_PASSWORD" in run(*sign, private)
    monkeypatch.setenv("TOKENMILL_KEY_PASSWORD", "pässword-2")
    assert "does not open this key" in run(*sign, private)
    monkeypatch.setenv("TOKENMILL_KEY_PASSWORD", "pässword-1")
    assert run(*sign, private) == run("audit", "--key", private, "--out", tmp_path / "head.sig") == "done"
    assert "Give the path of its file" in run(*sign, pem)
    assert "not a private key" in run(*sign, public)
    assert "P-256" in run(*sign, make_key(tmp_path / "ed", ed25519.Ed25519PrivateKey.generate())[0])
    assert "not a public key" in run("verify", "small", "--signature", signature, "--public-key", private)
    assert "is not a signature" in run("sign", "small", "--key", private, "--out", private)
    assert private.read_text() == pem
    seen = [(each.stdout + each.stderr).encode() for each in outcomes]
    kept = [path.read_bytes() for path in (signature, *mill.home.rglob("*")) if path.is_file()]
    for secret in (*pem.splitlines()[1:-2], "ssword-"):
        assert not any(secret.encode() in data for data in (*seen, *kept))
    assert not any(b"locked.pem" in data for data in kept)


def test_what_the_record_cannot_vouch_for_is_not_signed(registry, mill, signature, keys, tmp_path):
    flags, inside = ("--key", keys[0], "--out"), f"{registry.get('dataset/web').path}/model.sig"
    assert "inside the store" in mill.run("sign", "dataset/web", *flags, inside).stderr
    execute(registry, "UPDATE tm_files SET name = 'other.json' WHERE name = 'config.json'")
    assert mill.run("sign", "small", *flags, tmp_path / "new.sig").status == 1
    assert mill.run("audit", *flags, tmp_path / "new.sig").status == 1
    assert not (tmp_path / "new.sig").exists()


def test_a_signed_head_shows_that_history_was_cut(registry, mill, signature, keys, tmp_path):
    head = tmp_path / "head.sig"
    mill("alias", "small", "prod")
    mill("audit", "--key", keys[0], "--out", head)
    build(registry, "two")
    assert mill("audit", "--signature", head, "--public-key", keys[1])["passed"]
    assert "not of a head" in mill.run("audit", "--signature", signature, "--public-key", keys[1]).stderr
    assert mill.run("audit", "--signature", head, "--public-key", make_key(tmp_path / "other")[1]).status == 1
    assert mill.run("audit", "--signature", head).status == 2
    for statement in ("tm_aliases", "tm_versions WHERE number = 2", "tm_events WHERE number > 3"):
        execute(registry, f"DELETE FROM {statement}")
    assert mill("audit")["passed"]
    assert "is not in the chain" in mill.run("audit", "--signature", head, "--public-key", keys[1]).stdout
