#!/bin/sh
# boot.sh NAME CGROUP...: boot the lab host whose folder is the current one. Run it in a mount namespace of its own.
set -eu
name=$1
shift
for cgroup in "$@"; do
    mkdir -p "$cgroup"
    echo $$ >"$cgroup/cgroup.procs"
done
mkdir -p upper work root docker containerd containers rootless
chown 1001:1001 rootless
mount -t overlay overlay -o lowerdir=../../layer:base,upperdir=upper,workdir=work root
mount -t tmpfs tmpfs /run
# Overlays do not stack, so the container engines get real folders. The console is read, since systemd hangs on a full one.
# Exit code 133 is a reboot.
code=133 first=yes
while [ "$code" = 133 ]; do
    SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1 systemd-nspawn --boot --directory=root --machine="$name" --private-network \
        --bind="$PWD/../../bytecode:/var/cache/bytecode" --bind-ro="$PWD/../../programs:/opt/programs" \
        --bind="$PWD/docker:/var/lib/docker" --bind="$PWD/containers:/var/lib/containers" \
        --bind="$PWD/containerd:/var/lib/containerd" --bind="$PWD/rootless:/var/lib/rootless" \
        --system-call-filter='@keyring bpf' \
        --register=no --keep-unit --console=read-only --link-journal=no --resolv-conf=off --timezone=off &
    nspawn=$!
    while [ -z "$first" ] && [ ! -e pid ] && [ -e "/proc/$nspawn/cwd" ]; do
        sleep 0.05
        for child in $(cat "/proc/$nspawn/task/$nspawn/children"); do
            if grep -qx systemd "/proc/$child/comm"; then printf %s "$child" >pid.new && mv pid.new pid; fi
        done
    done
    code=0 first=
    wait "$nspawn" || code=$?
    rm -f pid
done
