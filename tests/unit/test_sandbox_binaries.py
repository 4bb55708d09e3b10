import asyncio
import platform
import sys

import pytest

from reserver.sandbox import binaries
from reserver.sandbox.errors import SandboxError


@pytest.fixture(autouse=True)
def linux_with_an_empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("RESERVER_CACHE", str(tmp_path))
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")


async def test_another_platform_is_told_its_alternatives(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    with pytest.raises(SandboxError, match=r"Darwin arm64.*Linux x86-64.*kind cluster.*--kubeconfig"):
        await binaries.kubernetes()


async def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(SandboxError, match=r"rattler is missing.*\[sandbox\]"):
        await binaries.kubernetes()


@pytest.mark.parametrize("version", ["", "latest", "1", "../1.34.3", "1.34.3 etcd"])
async def test_a_malformed_version_is_refused(version):
    with pytest.raises(SandboxError, match="is not a Kubernetes version"):
        await binaries.kubernetes(version)


async def test_an_interrupted_install_is_done_again_once_for_all_who_wait(monkeypatch):
    attempts = []

    async def install(name, specs, prefix):
        attempts.append(name)
        (prefix / "bin").mkdir(parents=True)
        (prefix / "bin" / "helm").write_text(f"attempt {len(attempts)}")
        await asyncio.sleep(0)
        if len(attempts) == 1:
            raise SandboxError("cut off")

    monkeypatch.setattr(binaries, "_install", install)
    with pytest.raises(SandboxError, match="cut off"):
        await binaries.helm()

    paths = await asyncio.gather(binaries.helm(), binaries.helm())

    assert [path.read_text() for path in paths] == ["attempt 2"] * 2


async def test_an_unusable_cache_names_the_variable(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("RESERVER_CACHE", str(tmp_path / "file" / "cache"))
    with pytest.raises(SandboxError, match="set RESERVER_CACHE"):
        await binaries.helm()


def test_the_cache_follows_xdg(monkeypatch, tmp_path):
    monkeypatch.delenv("RESERVER_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert binaries.cache_dir() == tmp_path / "reserver"
