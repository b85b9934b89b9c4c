#!/bin/sh
# Runs in a node's own mount namespace, and keeps its kubelet from changing the machine.
set -eu

mount -t tmpfs tmpfs /var/lib
mount -t tmpfs tmpfs /var/log

# Only the network settings belong to the node.
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys

# The kubelet will not start unless it reads these values.
mkdir /run/sysctl
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    key=${setting%=*}
    echo "${setting#*=}" >"/run/sysctl/${key##*/}"
    mount --bind "/run/sysctl/${key##*/}" "/proc/sys/$key"
done

mount --make-rshared /
