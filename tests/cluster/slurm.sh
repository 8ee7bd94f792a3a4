#!/bin/sh
# Runs a command beside a Slurm of one node, whose files are in ./slurm.
# It has namespaces of its own, so nothing outside reaches the daemons, and they end with it.
set -eu
[ "$1" = --apart ] ||
    exec unshare --net --uts --pid --fork --mount-proc --kill-child "$0" --apart "$@"
shift
ip link set lo up
hostname localhost
# Slurm resolves names only on a machine that has some address other than 127.0.0.1.
ip address add 127.0.0.2/8 dev lo
home=$PWD/slurm
socket=/run # The path of a socket must be short.
mount -t tmpfs none "$socket"
mkdir -p "$home/state"
head -c 128 /dev/urandom >"$home/key"
chmod 600 "$home/key"
munged --force --key-file "$home/key" --socket "$socket/munge" --pid-file "$home/munge.pid" \
    --log-file "$home/munge.log" --seed-file "$home/seed" 2>/dev/null
export SLURM_CONF="$home/slurm.conf"
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$socket/munge
StateSaveLocation=$home/state
SlurmdSpoolDir=$socket/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
SlurmctldLogFile=$home/slurmctld.log
SlurmdLogFile=$home/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4
PartitionName=all Nodes=ALL Default=YES State=UP
END
slurmctld
slurmd
for _ in $(seq 300); do
    [ "$(sinfo --noheader --format %t 2>/dev/null)" = idle ] && break
    sleep 0.2
done
"$@"
