#!/bin/sh
# Run a command beside a one-node Slurm. Needs root, and slurmctld, slurmd and munge.
# Its own namespaces give it no network but loopback, and end every daemon when it exits.
set -eu
if [ $$ != 1 ]; then
    exec unshare --net --pid --uts --fork --kill-child --mount-proc sh "$0" "$@"
fi
hostname localhost
ip link set lo up
# Slurm resolves names with AI_ADDRCONFIG, which wants some address besides 127.0.0.1.
ip address add 127.0.0.2/8 dev lo

state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
chmod 755 "$state"
mungekey --create --keyfile "$state/key"
munged --key-file "$state/key" --socket "$state/munge" --pid-file "$state/munge.pid" \
    --log-file "$state/munge.log" --seed-file "$state/munge.seed"

export SLURM_CONF="$state/slurm.conf"
cat >"$SLURM_CONF" <<EOF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$state/munge
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/node
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
SlurmctldLogFile=$state/slurmctld.log
SlurmdLogFile=$state/slurmd.log
JobCompType=jobcomp/filetxt
JobCompLoc=$PWD/finished-jobs.txt
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=4000
PartitionName=main Nodes=localhost Default=YES
EOF
slurmctld
slurmd
timeout 30 sh -c 'until sinfo --noheader --format %T | grep -qx idle; do sleep 0.2; done'

"$@"
# The command must leave no job behind.
timeout 30 sh -c 'while squeue --noheader | grep -q .; do sleep 0.2; done'
