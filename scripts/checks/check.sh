# shellcheck shell=bash
# Sourced by a script of checks: a scratch folder, and a way to run one check and count it if it fails.

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
failures=0

check() { # TITLE COMMAND...
    local title=$1
    shift
    if "$@" >"$scratch/log" 2>&1; then
        echo "passed   $title"
    else
        echo "FAILED   $title"
        sed 's/^/    /' "$scratch/log"
        failures=$((failures + 1))
    fi
}

# The settings keep Open MPI and NCCL to this machine, and let them run as root and on any number of cores.
# MPI itself leaks.
by_mpi() { # COUNT COMMAND...
    OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_osc=sm OMPI_MCA_oob_tcp_if_include=lo \
        OMPI_MCA_plm_rsh_agent=false OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 \
        OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe \
        NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1 ASAN_OPTIONS=detect_leaks=0 \
        timeout 60 mpirun -n "$@" </dev/null
}
