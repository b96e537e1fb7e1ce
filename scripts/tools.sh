#!/usr/bin/env bash
# Usage: scripts/tools.sh PROGRAM...
# Makes each program of scripts/tools.txt available. One in KUBEBUILDER_ASSETS or on the PATH is used as it is; any
# other is installed under .tools and linked into .tools/bin.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
tools=$root/.tools
envtest=v1.34.1
mkdir -p "$tools/bin"
PATH=$tools/bin:$PATH

fail() {
  echo "$0: $*" >&2
  exit 1
}

link() {
  [ -x "$2" ] || fail "$2 is not there after the installation"
  ln -sf "$2" "$tools/bin/$1"
}

# From envtest-releases.yaml in kubernetes-sigs/controller-tools.
envtest_sha512() {
  case $1 in
    linux-amd64) echo c5e7c237ae18a8c65d0df1214b864ecd19aa9ff4f1383dbd477c202546d778c0f74efe15750ec38f57d8de26ba17cd62f404446cdd3c975399a5d4589de35cdd ;;
    linux-arm64) echo bf13d2456183e66d084e28e1c9eed6a408fb77a06d8d1fd0461a7d9bc0c90b63d29ea67870b28f80d1f992acb026007d6f43987753c859c81d6a78bc1ca2c903 ;;
    darwin-amd64) echo d9e0464dc1708c36ab41147b5e364c8b8e201eafc14c299dcbe58ebeaa82c651b8e834647167a951ded8c6d08c616aadbae1673a54743f9c8fa15a278c78c0c0 ;;
    darwin-arm64) echo 43d7c10b74100d20044df7c73be03e26f8243a9cb7c1d3035e581ee7bb0c7ffcaf759b9e182186b5bb2f47d1608835414ca443181a02d9ecb6c9cf04b43e3809 ;;
    *) fail "no pinned envtest release for $1" ;;
  esac
}

from_envtest() {
  local program=$1 folder=$tools/envtest-$envtest platform wanted found archive
  if [ ! -x "$folder/$program" ]; then
    platform=$(uname -sm | tr 'A-Z ' 'a-z-' | sed 's/x86_64/amd64/; s/aarch64/arm64/')
    wanted=$(envtest_sha512 "$platform")
    archive=envtest-$envtest-$platform.tar.gz
    mkdir -p "$folder"
    curl --fail --silent --show-error --location --retry 3 --output "$folder/$archive" \
      "https://github.com/kubernetes-sigs/controller-tools/releases/download/envtest-$envtest/$archive"
    if command -v sha512sum >/dev/null; then
      found=$(sha512sum <"$folder/$archive")
    else
      found=$(shasum -a 512 <"$folder/$archive")
    fi
    [ "${found%% *}" = "$wanted" ] || fail "$archive does not have the pinned checksum"
    tar -xzf "$folder/$archive" -C "$folder" --strip-components=2
    rm "$folder/$archive"
  fi
  link "$program" "$folder/$program"
}

from_conda() {
  local program=$1 package=$2 prefix=$tools/${2/=/-} conda
  conda=$(command -v micromamba || command -v mamba || command -v conda || true)
  if [ -n "$conda" ] && { [ -x "$prefix/bin/$program" ] ||
    "$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$package" >&2; }; then
    link "$program" "$prefix/bin/$program"
    return
  fi
  case $program in
    etcd | kube-apiserver | kubectl) from_envtest "$program" ;;
    *) fail "put $program on the PATH, or install micromamba to get $package" ;;
  esac
}

# Each package gets a folder of its own, since some build programs of the same name.
from_go() {
  local program=$1 package=$2 folder=$tools/go/$1
  command -v go >/dev/null || fail "building $program needs Go"
  rm -rf "$folder"
  GOBIN=$folder CGO_ENABLED=0 go install "$package"
  link "$program" "$folder"/*
}

from_apt() {
  local program=$1 package=$2 as_root=(env)
  PATH=$PATH:/usr/sbin
  if ! command -v "$program" >/dev/null; then
    command -v apt-get >/dev/null || fail "put $program on the PATH (Debian has it in $package)"
    [ "$(id -u)" = 0 ] || as_root=(sudo env)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "$package"
  fi
  [ -x "$tools/bin/$program" ] || link "$program" "$(command -v "$program")"
}

# Unpacked and not installed, since installing a server's package starts it as a service.
from_deb() {
  local program=$1 package=$2 folder=$tools/deb/$2
  local apt=(apt-get -qq -o "Dir::State::Lists=$folder/lists" -o "Dir::Cache=$folder")
  if [ ! -x "$folder/usr/bin/$program" ]; then
    command -v apt-get >/dev/null || fail "put $program on the PATH (Debian has it in $package)"
    mkdir -p "$folder/lists/partial"
    "${apt[@]}" update
    # Some releases have the program in a package of its own name.
    (cd "$folder" && "${apt[@]}" download "?or(?exact-name($package),?exact-name($program))")
    find "$folder" -maxdepth 1 -name '*.deb' -exec dpkg --extract {} "$folder" \;
  fi
  link "$program" "$folder/usr/bin/$program"
}

for program in "$@"; do
  if [ -n "${KUBEBUILDER_ASSETS:-}" ] && [ -x "$KUBEBUILDER_ASSETS/$program" ]; then continue; fi
  if command -v "$program" >/dev/null; then continue; fi
  entry=$(awk -v program="$program" '$1 == program { print $2, $3 }' "$root/scripts/tools.txt")
  [ -n "$entry" ] || fail "$program is not in scripts/tools.txt"
  echo "Installing $program" >&2
  "from_${entry% *}" "$program" "${entry#* }"
done
