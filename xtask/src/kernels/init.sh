#!/bin/busybox sh
# shellcheck shell=dash
# PID 1 of the guest.
/bin/busybox --install -s /bin
export PATH=/sbin:/bin WEBHOOK_TRACE_BIN=/sbin/webhook-trace

mkdir -p /dev /proc /sys /tmp
mount -t devtmpfs devtmpfs /dev
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
# insmod tries a compressed module as it is first, and the kernel complains.
dmesg -n 3
for module in /modules/*; do
    insmod "$module"
done
dmesg -n 4

guest
echo "guest exit code: $?"
poweroff -f
