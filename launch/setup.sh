# shellcheck shell=bash
# Shared by the scripts that install and build. Sourcing it changes to the root of the project.

cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.." || exit
venv=$PWD/build/venv

# listed INSTALLER JOB...: the packages of launch/packages.txt for these jobs.
listed() {
  local installer=$1
  shift
  awk -v installer="$installer" -v jobs=" $* " \
    '$2 == installer && index(jobs, " " $1 " ") { print $3 }' launch/packages.txt
}

install_system_packages() {
  local package missing=() sudo=()
  if ! command -v dpkg-query >/dev/null; then
    echo "There is no apt here; assuming that what launch/packages.txt lists is installed." >&2
    return
  fi
  for package in $(listed apt "$@"); do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null || ! sudo apt-get --version >/dev/null; then
      echo "Packages are missing, and sudo cannot install them. As root, run:" \
        "apt-get update && apt-get install --no-install-recommends ${missing[*]}" >&2
      return 1
    fi
    sudo=(sudo)
  fi
  echo "Installing ${missing[*]}" >&2
  "${sudo[@]}" apt-get update -qq || echo "Could not update every package list; going on." >&2
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

install_python_packages() {
  local package missing=() record=$venv/installed.txt python=/usr/bin/python3
  [[ -n $(listed pip "$@") ]] || return 0
  if ! [[ -f $record && -x $venv/bin/python ]]; then
    [[ -x $python ]] || python=python3
    "$python" -m venv --clear "$venv"
    touch "$record"
  fi
  while read -r package; do
    grep -qxF "$package" "$record" || missing+=("$package")
  done < <(listed pip "$@")
  ((${#missing[@]} > 0)) || return 0
  echo "Installing ${missing[*]} into build/venv" >&2
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "${missing[@]}" &&
    printf '%s\n' "${missing[@]}" >>"$record"
}

# install_for JOB...: whatever these jobs need and lack.
install_for() {
  install_system_packages "$@" && install_python_packages "$@"
}

# One job for each core, as far as there is a GiB of memory for it.
job_count() {
  local cores gib limit
  cores=$(env -u OMP_NUM_THREADS nproc)
  gib=$(awk '/^MemAvailable:/ { print int($2 / 1048576) }' /proc/meminfo)
  limit=$(cat /sys/fs/cgroup/memory.max 2>/dev/null || true)
  if [[ $limit =~ ^[0-9]+$ ]] && ((limit >> 30 < gib)); then gib=$((limit >> 30)); fi
  echo "${SHARDEX_JOBS:-$((gib < 1 ? 1 : gib < cores ? gib : cores))}"
}
