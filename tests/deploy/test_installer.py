import json
import os
import platform
import re
import shlex
import shutil
import sys
import tarfile

import pytest

from tests.deploy.debian import CHECKOUT, debian_root, output
from tests.deploy.readings import readings_csv

DATA = '/home/pi/the "logs" 100%$HOME'
AGENT = f"agent --join /root/pi-1.json --data {shlex.quote(DATA)}"


def bundle(folder, *options):
    command = [CHECKOUT / "deploy" / "bundle.sh", "--out", folder, *options]
    archive = output(*command, env=os.environ | {"PYTHON": sys.executable}).strip()
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="tar")
    return folder / "fleetfit-bundle"


def service_command(root, role):
    """What systemd would run, as whom."""
    settings = root.path(f"/etc/systemd/system/fleetfit-{role}.service.d/options.conf").read_text()
    values = dict(re.findall(r"^(\w+)=(.+)$", settings, re.MULTILINE))
    words = shlex.split(values["ExecStart"].replace("%%", "%").replace("$$", "$"))
    return f"(umask 077; cd /; {shlex.join(['runuser', '-u', values['User'], '--', *words])})"


def traces(root):
    search = "find /etc /opt /usr/local /var/lib /home -iname '*fleetfit*' -prune -print"
    return sorted(root.run(f"{search}; grep -ho '^fleetfit[^:]*' /etc/passwd /etc/group || true").split())


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
@pytest.mark.parametrize("unit", ["fleetfit-agent.service", "fleetfit-coordinator.service"])
def test_a_units_exposure_is_under_three(tmp_path, unit):
    shutil.copy(CHECKOUT / "deploy" / "systemd" / unit, tmp_path)
    (tmp_path / f"{unit}.d").mkdir()
    shutil.copy(CHECKOUT / "deploy" / "systemd" / "common.conf", tmp_path / f"{unit}.d")
    report = output("systemd-analyze", "security", "--offline=true", tmp_path / unit)
    assert float(re.search(r"exposure level for \S+ ([\d.]+)", report)[1]) < 3


@pytest.mark.slow
def test_an_agent_for_64_bit_arm_needs_no_compiler_and_under_100_mb(tmp_path):
    wheels = sorted((bundle(tmp_path, "--arch", "aarch64") / "wheels").iterdir())
    assert all(re.search(r"(aarch64|none-any)\.whl$", wheel.name) for wheel in wheels)
    assert any(wheel.name.startswith("numpy") for wheel in wheels)
    tags = {tag for wheel in wheels for tag in wheel.stem.rpartition("-")[2].split(".")}
    output(
        *[sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", tmp_path / "site"],
        *["--python-version", "3.11", *(f"--platform={tag}" for tag in tags)],
        *(wheel for wheel in wheels if not wheel.name.startswith("pip-")),
    )
    size = sum(path.stat().st_size for path in (tmp_path / "site").rglob("*") if path.is_file())
    print(f"{size / 1e6:.1f} MB installed, with bytecode")
    assert size < 100e6


@pytest.fixture
def root(tmp_path):
    with debian_root(tmp_path) as made:
        yield made


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_install_train_upgrade_and_uninstall_in_a_clean_debian(root):
    version = root.run("python3 -V").split()[1].rpartition(".")[0]
    bundle(root.path("/root"), "--arch", platform.machine(), "--python", version)
    for part in ("agent", "common", "coordinator", "deploy"):
        shutil.copytree(CHECKOUT / part, root.path("/root/checkout") / part)
    for part in ("pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / part, root.path("/root/checkout"))
    root.run("for u in pi alice bob; do useradd -m $u; chmod 700 /home/$u; done; echo {} >/root/pi-1.json")
    root.path(DATA).mkdir()
    root.write(f"{DATA}/readings.csv", readings_csv(0))
    root.run("chown -R pi: /home/pi")
    offline, online = "/root/fleetfit-bundle/install.sh", "/root/checkout/deploy/install.sh"

    # Mistakes are refused before anything is installed.
    assert "needs --join" in root.run(f"{offline} agent", status=2)
    assert "may not read" in root.run(f"{offline} {AGENT} --user bob", status=2)
    assert "its own /tmp" in root.run(f"{offline} {AGENT} --data /tmp", status=2)
    assert "control character" in root.run(f"{offline} {AGENT} --name $'a\\nUser=root'", status=2)
    assert "FLEETFIT_PASSWORD" in root.run(f"{offline} agent --broker mqtt://a:b@gw", status=2)
    assert traces(root) == []

    # From the bundle, with no network and no python3-venv. A second run changes nothing.
    fingerprint = (
        "find /etc/fleetfit /etc/systemd/system -type f -exec md5sum {} + | sort; fleetfit --version"
    )
    first = root.run(f"{offline} {AGENT}; {fingerprint}")
    assert root.run(f"{offline} {AGENT}; {fingerprint}") == first

    # From the checkout.
    root.run(f"SUDO_USER=alice {online} coordinator --listen 127.0.0.1:8883", online=True)
    assert root.run("systemctl is-enabled mosquitto", status=1).splitlines()[-1] == "disabled"
    for unit in ("fleetfit-agent.service", "fleetfit-coordinator.service"):
        assert root.run(f"systemd-analyze verify {unit}; systemctl is-enabled {unit}") == "enabled\n"

    coordinator = f"{service_command(root, 'coordinator')} 2>>/root/log &"
    root.run(f"{coordinator}\ncd /root; rm pi-1.json; sleep 3; fleetfit enroll pi-1")
    root.run(f"{offline} {AGENT}; {offline} upgrade")
    root.run(f"""{coordinator}
        {service_command(root, "agent")} 2>>/root/log &
        cd /home/alice
        for _ in $(seq 30); do runuser -u alice fleetfit status 2>&1 | grep -q ready && break; sleep 1; done
        timeout 60 runuser -u alice -- fleetfit train --target fault --json >result.json || cat /root/log
    """)
    result = json.loads(root.path("/home/alice/result.json").read_text())
    assert result["converged"]
    assert result["devices"] == ["pi-1"]

    def readable(user):
        search = "find /etc/fleetfit /var/lib/fleetfit-* -type f -readable 2>/dev/null"
        return root.run(f"cd /; runuser -u {user} -- {search} || true").split()

    assert readable("alice") == ["/var/lib/fleetfit-coordinator/operator.json"]
    assert readable("bob") == []
    assert "adduser" in root.run("cd /; runuser -u bob fleetfit status", status=2)
    assert "use sudo" in root.run("cd /home/alice; runuser -u alice fleetfit enroll pi-2", status=2)

    root.run("/root/fleetfit-bundle/uninstall.sh")
    kept = {trace for trace in traces(root) if trace.startswith("/")}
    assert kept == {"/etc/fleetfit", "/var/lib/fleetfit-agent", "/var/lib/fleetfit-coordinator"}
    root.run("/root/checkout/deploy/uninstall.sh --purge; /root/checkout/deploy/uninstall.sh --purge")
    assert traces(root) == []
    assert root.path(f"{DATA}/readings.csv").read_text() == readings_csv(0)
