#!/usr/bin/env bash
# Removes what install.sh put on this machine. Data files and Debian's packages stay.
set -euo pipefail

if [[ $EUID != 0 || ! $* =~ ^(--purge)?$ ]]; then
    echo "Usage: sudo $0 [--purge]" >&2
    echo "--purge also deletes the accounts, certificates, jobs, models and join file." >&2
    exit 2
fi

for unit in /etc/systemd/system/fleetfit-{agent,coordinator}.service; do
    if [[ -e $unit ]]; then
        [[ ! -d /run/systemd/system ]] || systemctl stop "${unit##*/}"
        systemctl --quiet disable "${unit##*/}"
    fi
    rm -rf "$unit" "$unit.d"
done
[[ ! -d /run/systemd/system ]] || systemctl daemon-reload
[[ $(readlink /usr/local/bin/fleetfit) != /opt/fleetfit/* ]] || rm /usr/local/bin/fleetfit
rm -rf /opt/fleetfit

if [[ $* != --purge ]]; then
    echo "Removed fleetfit. /etc/fleetfit and /var/lib/fleetfit-* stay, unless you pass --purge."
    exit
fi
rm -rf /etc/fleetfit /var/lib/fleetfit-{agent,coordinator}
for account in fleetfit-agent fleetfit; do
    # A person may have that name too, so go by the home folder that install.sh gave.
    if [[ $(getent passwd $account | cut -d: -f6) == /var/lib/fleetfit-* ]]; then
        userdel $account
        ! getent group $account >/dev/null || groupdel $account
    fi
done
echo "Removed fleetfit and its state."
