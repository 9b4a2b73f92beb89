"""A clean Debian root. Each command in it gets its own mounts and processes, and by default no network."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
_PATH = "/usr/local/bin:/usr/sbin:/usr/bin"


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def _apt_source():
    """This machine's release, and where it gets it from."""
    release = output("sh", "-c", '. /etc/os-release; echo "$ID" "$VERSION_CODENAME"').split()
    sources = output("apt-get", "indextargets", "--format", "$(REPO_URI)", f"Release: {release[-1]}").split()
    if release[0] != "debian" or not sources:
        pytest.skip("needs Debian, after apt-get update")
    return release[-1], sources[0]


@contextmanager
def debian_root(folder):
    if os.geteuid() != 0 or not shutil.which("debootstrap"):
        pytest.skip("needs root and debootstrap")
    if subprocess.run(["unshare", "--mount", "--pid", "--net", "--fork", "true"]).returncode:
        pytest.skip("needs namespaces")
    # In memory, 30,000 files are quick to write and quicker to delete.
    output("mount", "-t", "tmpfs", "-o", "size=2g,mode=755", "debian", folder)
    try:
        yield _DebianRoot(folder)
    finally:
        output("umount", "--lazy", folder)


class _DebianRoot:
    def __init__(self, folder):
        self.folder = folder
        release, source = _apt_source()
        packages = "--include=systemd,python3,iproute2"
        output("unshare", "--mount", "debootstrap", "--variant=minbase", packages, release, folder, source)
        self.write("/usr/sbin/policy-rc.d", "#!/bin/sh\nexit 101\n").chmod(0o755)  # apt starts no service.
        self._pip_settings = self._borrow_pip_settings()

    def path(self, inside):
        return self.folder / inside.lstrip("/")

    def write(self, inside, text):
        self.path(inside).write_text(text)
        return self.path(inside)

    def run(self, script, online=False, status=0):
        """Whatever the script leaves running ends with it."""
        isolation = ["unshare", "--mount", "--pid", "--kill-child", f"--mount-proc={self.folder}/proc"]
        if not online:
            isolation.append("--net")
            script = f"ip link set lo up\n{script}"
        done = subprocess.run(
            [*isolation, "chroot", self.folder, "bash", "-ec", script],
            env={"PATH": _PATH, "LANG": "C.UTF-8", "HOME": "/root", **(self._pip_settings if online else {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=240,
        )
        assert done.returncode == status, done.stdout
        return done.stdout

    def _borrow_pip_settings(self):
        """The index and the authorities that pip uses on this machine."""
        settings = {}
        for line in output(sys.executable, "-m", "pip", "config", "list").splitlines():
            key, _, value = line.partition("=")
            if key.endswith(".index-url"):
                settings["PIP_INDEX_URL"] = value.strip("'")
            elif key.endswith(".cert"):
                shutil.copy(value.strip("'"), self.path("/root/pip.crt"))
                settings["PIP_CERT"] = "/root/pip.crt"
        return settings
