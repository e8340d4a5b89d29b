#!/bin/sh
# boot.sh NAME CGROUP...: boot the lab host whose folder is the current one. Run it in a mount namespace of its own.
set -eu
name=$1
shift
for cgroup in "$@"; do
    mkdir -p "$cgroup"
    echo $$ >"$cgroup/cgroup.procs"
done
mkdir -p upper work root docker containers rootless
chown 1001:1001 rootless
mount -t overlay overlay -o lowerdir=../../layer:base,upperdir=upper,workdir=work root
mount -t tmpfs tmpfs /run
# Overlays do not stack, so the container engines get real folders.
SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1 systemd-nspawn --boot --directory=root --machine="$name" --private-network \
    --bind="$PWD/../../bytecode:/var/cache/bytecode" \
    --bind="$PWD/docker:/var/lib/docker" --bind="$PWD/containers:/var/lib/containers" \
    --bind="$PWD/rootless:/var/lib/rootless" --system-call-filter='@keyring bpf' \
    --register=no --keep-unit --console=passive --link-journal=no --resolv-conf=off --timezone=off || true
rm -f pid
