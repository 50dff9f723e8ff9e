#!/usr/bin/env bash
# Builds two of the demo's tables, and one with the documented plug-in, through a real one-node SLURM on loopback, and
# compares them with a local run's.
#
#   tests/slurm.sh [a folder in which the demo has been run]
#
# For a throwaway machine: it needs root and Debian's slurmctld, slurmd, slurm-client and munge, and it writes
# /etc/slurm/slurm.conf, because Snakemake's plugin does not pass SLURM_CONF on. The node's two GPUs are pretend ones.
set -euo pipefail

tables=(results/tables/vib_stages.csv results/tables/ibmil_baselines.csv results/tables/plugin.csv)
work=$(mktemp -d)
local_run=${1:-$work/local}
node=$(hostname -s)

if [ -e /etc/slurm/slurm.conf ]; then
    echo "This machine already has /etc/slurm/slurm.conf. Run this on one without a cluster." >&2
    exit 1
fi
stop() {
    cat "$work"/*.pid 2>/dev/null | xargs -r kill
    rm -f /etc/slurm/{slurm,gres,cgroup}.conf
}
trap stop EXIT

mkdir -p /etc/slurm "$work"/{state,spool,cluster,local}
chmod 755 "$work"
cat >/etc/slurm/slurm.conf <<CONF
ClusterName=loopback
SlurmctldHost=$node(127.0.0.1)
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket=$work/munge.socket
SlurmUser=root
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
SlurmctldLogFile=$work/slurmctld.log
SlurmdLogFile=$work/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
MinJobAge=7200
GresTypes=gpu
NodeName=$node NodeAddr=127.0.0.1 CPUs=$(nproc) RealMemory=16000 Gres=gpu:2
PartitionName=main Nodes=$node Default=YES State=UP
CONF
printf 'Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n' >/etc/slurm/gres.conf
awk '/^```/ { if (inside) exit; inside = 1; next } inside' "$(dirname "$0")/../docs/plugins.md" >"$work/top_tiles.py"
cat >"$work/config.yaml" <<CONFIG
include: config
plugins: $work/top_tiles.py
tables: {plugin: {rows: [ibmil_baseline, ibmil], set: {aggregator: top_tiles}}}
CONFIG
run=(slidebag run "${tables[@]}" "--configfile=$work/config.yaml")
mungekey --create --keyfile "$work/munge.key"
munged --force --key-file "$work/munge.key" --socket "$work/munge.socket" --pid-file "$work/munged.pid" \
    --log-file "$work/munged.log" --seed-file "$work/munged.seed"
slurmctld
slurmd
timeout 60 sh -c 'until sinfo --noheader --format %t | grep -qx idle; do sleep 1; done'

slurm=(--workflow-profile slurm --slurm-no-account --slurm-status-command squeue --slurm-init-seconds-before-status-checks 3)

# Fine-tuning asks for a GPU, and must refuse the pretend one.
if (cd "$work/cluster" && "${run[@]}" "${slurm[@]}" --retries 0); then exit 1; fi
grep -q "A GPU was asked for" "$work"/cluster/results/logs/finetune/*.log
jobs=$(scontrol show job --oneliner)
grep "Comment=rule_finetune_" <<<"$jobs" | grep 'gres.gpu.1' >/dev/null

(cd "$work/cluster" && "${run[@]}" "${slurm[@]}" --resources=gpu=0)
(cd "$local_run" && "${run[@]}")
for table in "${tables[@]}"; do
    cmp "$work/cluster/$table" "$local_run/$table"
done
echo "The tables built through SLURM are identical to the local ones."
