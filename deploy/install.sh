#!/usr/bin/env bash
# Installs fleetfit as a service on Debian or Raspberry Pi OS, from a checkout or an offline bundle.
set -euo pipefail
umask 022

HERE=$(dirname "$(realpath "$0")")
VENV=/opt/fleetfit
UNITS=/etc/systemd/system
SETTINGS=/etc/fleetfit
PYTHON=/usr/bin/python3

usage() {
    cat <<END
Usage: sudo $0 coordinator [options of \`fleetfit coordinator\`]
       sudo $0 agent --join FILE [--data PATH]... [--share-rows] [--user USER]
       sudo $0 upgrade

Options replace those of an earlier run; upgrade keeps them. The agent runs as the owner of its
first --data, unless that is root or --user names another.
END
}

fail() {
    echo "Error: $*" >&2
    exit 2
}

installed() { [[ -e $UNITS/fleetfit-$1.service ]]; }
systemd_runs() { [[ -d /run/systemd/system ]]; }
offline() { [[ -d $HERE/wheels ]]; }

# Fills `options` for the service's command line, and `paths` with what the service must read.
read_options() {
    local option value
    while (($#)); do
        [[ $1 != --*=* ]] || set -- "${1%%=*}" "${1#*=}" "${@:2}"
        option=$1
        shift
        case $option in
            --join | --user | --data | --ca | --cert | --key | --broker)
                (($#)) || fail "$option needs a value"
                value=$1
                shift
                ;;&
            --state) fail "a service keeps its state in /var/lib/fleetfit-$role: leave --state out" ;;
            --join | --user) [[ $role == agent ]] || fail "$option is for an agent" ;;&
            --join)
                [[ -f $value ]] || fail "there is no join file $value"
                join=$value
                options+=(--join "$SETTINGS/join.json")
                ;;
            --user)
                id -u -- "$value" &>/dev/null || fail "there is no user $value"
                user=$value
                ;;
            --data | --ca | --cert | --key)
                [[ -e $value ]] || fail "there is no file or folder $value"
                value=$(realpath --no-symlinks -- "$value")
                check_visible "$(realpath -- "$value")"
                [[ $option != --data ]] || data_owner=${data_owner:-$(stat -L -c %U -- "$value")}
                paths+=("$value")
                options+=("$option" "$value")
                ;;
            --broker)
                [[ $value != *://*:*@* ]] ||
                    fail "anyone could read that password: set FLEETFIT_PASSWORD in $SETTINGS/$role.env"
                broker=$value
                options+=(--broker "$value")
                ;;
            *) options+=("$option") ;;
        esac
    done
    [[ ${options[*]} != *[[:cntrl:]]* ]] || fail "an option holds a line break or control character"
    [[ $role != agent || -n $join$broker ]] || fail "an agent needs --join FILE, or --broker URL and --name NAME"
}

check_visible() {
    case $role:$1/ in
        *:/tmp/* | *:/var/tmp/*) fail "a service has its own /tmp and would not see $1: move it" ;;
        coordinator:/home/* | coordinator:/root/*) fail "the service cannot see $1: move it to $SETTINGS" ;;
    esac
}

install_packages() {
    local package missing=()
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ! offline || fail "this machine needs Debian's ${missing[*]}, which a bundle does not hold: install that first"
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
    # Debian's package starts a broker of its own, open to every local user.
    [[ ${missing[*]} != *mosquitto* ]] || switch_off mosquitto
}

switch_off() {
    systemctl --quiet disable "$1"
    ! systemd_runs || systemctl stop "$1"
}

install_program() {
    local version extra='' pip=("$VENV/bin/python" -m pip) wheel
    $PYTHON -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        fail "fleetfit needs Python 3.11, which came with Debian 12: upgrade the system"
    version=$($PYTHON -c 'import sys; print("%d.%d" % sys.version_info[:2])')
    # An upgrade of the system's Python leaves the old environment useless.
    [[ -d $VENV/lib/python$version ]] || $PYTHON -m venv --clear --without-pip $VENV
    if [[ $role == coordinator ]] || installed coordinator; then extra='[coordinator]'; fi

    export PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_CACHE_DIR=1
    if offline; then
        # A device may lack python3-venv, so pip runs from its own wheel.
        pip=("$VENV/bin/python" "$HERE"/wheels/pip-*.whl)
        pip[1]+=/pip
        wheel=("$HERE"/wheels/fleetfit-*.whl)
        "${pip[@]}" install --quiet --no-index --find-links "$HERE/wheels" "${wheel[0]}$extra" ||
            fail "this bundle does not fit: make one with --arch $(uname -m) --python $version${extra:+ --coordinator}"
        # pip would keep an earlier build that has the same version number.
        "${pip[@]}" install --quiet --no-index --no-deps --force-reinstall "${wheel[0]}"
    else
        [[ -e $VENV/bin/pip3 ]] || $VENV/bin/python -m ensurepip >/dev/null
        "${pip[@]}" install --quiet --prefer-binary "$(dirname "$HERE")$extra"
    fi
    ln -sfn $VENV/bin/fleetfit /usr/local/bin/fleetfit
}

choose_user() {
    local own=fleetfit-agent path
    [[ $role == agent ]] || own=fleetfit
    [[ $data_owner == root || $data_owner == UNKNOWN ]] || user=${user:-$data_owner}
    user=${user:-$own}
    id -u -- "$user" &>/dev/null ||
        useradd --system --user-group --home-dir "/var/lib/fleetfit-$role" --shell /usr/sbin/nologin "$user"
    for path in "${paths[@]}"; do
        runuser -u "$user" -- test -r "$path" ||
            fail "the user $user may not read $path: allow that, or give an agent another --user"
    done
}

# One word of a unit file, whatever it holds.
quoted() {
    printf '"%s"' "$(sed 's/[\\"]/\\&/g; s/%/%%/g' <<<"$1")"
}

configure() {
    local state=/var/lib/fleetfit-$role folder=$UNITS/fleetfit-$role.service.d word mode=0700
    [[ $role == agent ]] || mode=2750
    install -d -m $mode -o "$user" -g "$(id -g -- "$user")" "$state"
    install -d $SETTINGS "$folder"
    [[ -e $SETTINGS/$role.env ]] || install -m 0600 /dev/null "$SETTINGS/$role.env"
    if [[ -n $join ]]; then
        install -m 0600 -o "$user" -- "$join" $SETTINGS/join.new
        mv $SETTINGS/join.new $SETTINGS/join.json
    fi
    {
        echo "# Written by install.sh, which overwrites any change."
        echo "[Unit]"
        for word in "${paths[@]}"; do echo "RequiresMountsFor=$(quoted "$word")"; done
        printf '[Service]\nUser=%s\nExecStart=\n' "$user"
        printf 'ExecStart=%s' "$VENV/bin/fleetfit $role --state $state"
        for word in "${options[@]}"; do printf ' %s' "$(quoted "${word//\$/\$\$}")"; done
        echo
    } >"$folder/options.conf"
    # systemd hands the rest of the folder to a new user only if it finds the folder itself in other hands.
    chown -R -h -- "$user:" "$state"
    if [[ $role == coordinator && ${SUDO_USER:-root} != root ]]; then
        usermod --append --groups fleetfit "$SUDO_USER"
        echo "$SUDO_USER is in the operators' group, fleetfit, from the next login."
    fi
}

start() {
    local unit=fleetfit-$1.service
    install -m 0644 "$HERE/systemd/$unit" $UNITS
    install -m 0644 -D -t "$UNITS/$unit.d" "$HERE/systemd/common.conf"
    systemctl --quiet enable "$unit"
    if ! systemd_runs; then
        echo "Installed $unit, which starts at the next boot."
        return
    fi
    systemctl daemon-reload
    systemctl restart "$unit"
    sleep 5 # A bad option or join file ends the service within this time.
    if ! systemctl --quiet is-active "$unit"; then
        journalctl --unit "$unit" --lines 10 --no-pager >&2
        fail "$unit did not stay up: see its log above"
    fi
    echo "$unit is running. Its log: journalctl -u $unit"
}

role=${1:-}
options=() paths=() join='' broker='' user='' data_owner=''
case $role in
    -h | --help) usage && exit ;;
    agent | coordinator) read_options "${@:2}" ;;
    upgrade)
        (($# == 1)) || fail "upgrade takes no options"
        installed agent || installed coordinator || fail "nothing is installed here yet"
        ;;
    *) usage >&2 && exit 2 ;;
esac
((EUID == 0)) || fail "this installs a service: run it with sudo"
command -v systemctl >/dev/null || fail "this machine has no systemd: install with pip, as docs/deploying.md shows"

packages=(python3)
offline || packages+=(python3-venv ca-certificates)
[[ $role != coordinator || -n $broker ]] || packages+=(mosquitto)
[[ $role == upgrade ]] || choose_user
install_packages "${packages[@]}"
install_program
[[ $role == upgrade ]] || configure
for service in coordinator agent; do
    if [[ $role == "$service" ]] || installed $service; then start $service; fi
done
