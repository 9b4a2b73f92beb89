#!/usr/bin/env bash
# Packs the installer with every wheel that it needs, for machines without internet.
set -euo pipefail

HERE=$(dirname "$(realpath "$0")")
arch=aarch64 version=3.11 extra='' out=dist

usage() {
    echo "Usage: $0 [--arch aarch64|x86_64] [--python 3.11] [--coordinator] [--out FOLDER]" >&2
    echo "--arch and --python are what \`uname -m\` and \`python3 -V\` print on the devices." >&2
    exit 2
}

while (($#)); do
    case $1 in
        --arch | --python | --out) (($# > 1)) || usage ;;&
        --arch) arch=$2 && shift ;;
        --python) version=$2 && shift ;;
        --out) out=$2 && shift ;;
        --coordinator) extra='[coordinator]' ;;
        *) usage ;;
    esac
    shift
done

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
bundle=$scratch/fleetfit-bundle
mkdir "$bundle"
cp -R "$HERE"/{install.sh,uninstall.sh,systemd} "$bundle"

# pip takes only the tags that it is given. Debian 12 has glibc 2.36.
platforms=(--platform "linux_$arch" --platform "manylinux2014_$arch")
for glibc in {17..36}; do platforms+=(--platform "manylinux_2_${glibc}_$arch"); done

pip=("${PYTHON:-python3}" -m pip --quiet --disable-pip-version-check)
# pip picks conditional dependencies for the Python that runs it, whatever --python-version says.
[[ $("${pip[0]}" -V) == "Python $version."* ]] ||
    echo "Warning: the bundle may lack a wheel that only Python $version needs: set PYTHON=python$version" >&2
"${pip[@]}" wheel --no-deps --wheel-dir "$scratch" "$(dirname "$HERE")"
wheel=("$scratch"/fleetfit-*.whl)
"${pip[@]}" download --only-binary :all: "${platforms[@]}" --python-version "$version" \
    --dest "$bundle/wheels" "${wheel[0]}$extra" pip

mkdir -p "$out"
tar -C "$scratch" -czf "$out/fleetfit-bundle-$arch.tar.gz" fleetfit-bundle
echo "$out/fleetfit-bundle-$arch.tar.gz"
