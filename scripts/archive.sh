#!/usr/bin/env bash
# Usage: archive.sh ARCHIVE OBJECT...
# Makes the static library, with CC, LD, NM, OBJCOPY, OBJDUMP and AR from the environment.
#
# A linker takes a member whole or not at all, so there is one for each set of libraries that a program may need:
#
#     memory.o      needs the C library alone, and in a CUDA build the runtime
#     files.o       needs Jansson too
#     operations.o  needs BLAS and LAPACK too
#
# A member for each object would lose the constructors that nothing refers to.
set -euo pipefail
export LC_ALL=C

archive=$1
shift
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Prints "MEMBER OBJECT" for each object. One with a public function, a constructor or a destructor goes into the first
# member that can satisfy it. Any other goes into the first member that uses it. The constructors that nvcc adds serve
# only their own object, and do not count.
assign_members() { # OBJECT...
    {
        $OBJDUMP --section-headers "$@" | awk '/file format/ { object = $1 } $2 ~ /^\.(init|fini)_array/ { print object, $2 }'
        $NM --extern-only --portability --print-file-name "$@"
    } | awk '
        function lower(object, rank,    i) {
            if (member[object] <= rank) return
            member[object] = rank
            for (i = uses[object]; i > 0; i--) lower(used[object, i], rank)
        }
        function raise(object, rank,    i) {
            if (needs[object] >= rank) return
            needs[object] = rank
            for (i = users[object]; i > 0; i--) raise(user[object, i], rank)
        }
        BEGIN { last = split("memory files operations", names) }
        { sub(/:$/, "", $1); member[$1] = last; needs[$1] = 1 }
        $3 == "U" { wanted_by[++wants] = $1; wanted[wants] = $2 }
        $3 ~ /^[^Uvw]$/ { home[$2] = $1 }
        (NF == 2 && $1 !~ /\.cu\.o$/) || ($3 != "U" && $2 ~ /^xm_/) { is_root[$1] }
        END {
            for (i = 1; i <= wants; i++) {
                if (!(wanted[i] in home)) continue
                from = wanted_by[i]; to = home[wanted[i]]
                used[from, ++uses[from]] = to
                user[to, ++users[to]] = from
            }
            for (i = 1; i <= wants; i++) {
                if (wanted[i] in home) continue
                if (wanted[i] ~ /^json_/) raise(wanted_by[i], 2)
                if (wanted[i] ~ /^(c?blas_|openblas_|LAPACKE_|cublas|cusolver)/) raise(wanted_by[i], 3)
            }
            for (object in is_root) lower(object, needs[object])
            for (object in member) print names[member[object]], object
        }' | sort
}

names() { # NM_OPTION OBJECT...
    $NM --extern-only --portability --print-file-name "$@" | awk '$2 !~ /^xm_/ { print $2 }' | sort -u
}

assign_members "$@" >"$work/members"
members=()
for name in $(cut -d ' ' -f 1 "$work/members" | uniq); do
    mapfile -t objects < <(sed -n "s/^$name //p" "$work/members")
    $LD -r --force-group-allocation "${objects[@]}" -o "$work/$name.o"
    members+=("$work/$name.o")
done

# Internal names carry no prefix. Most become local. Those that one member takes from another get a name that C cannot
# spell, and are hidden, so that a shared library made from the archive does not export them.
comm -12 <(names --defined-only "${members[@]}") <(names --undefined-only "${members[@]}") |
    sed 's/.*/& xm_internal.&/' >"$work/renamed"

for member in "${members[@]}"; do
    $OBJCOPY --redefine-syms="$work/renamed" --wildcard --keep-global-symbol='xm_*' "$member" "$work/visible.o"
    # objcopy cannot hide a name, but the linker does if any reference to it asks for that.
    $OBJDUMP --syms "$work/visible.o" | awk '
        BEGIN { print "typedef int not_empty;" }
        $NF ~ /^xm_internal\./ && !/\*UND\*/ {
            print "__asm__(\".hidden " $NF (/ \.t(bss|data)/ ? "; .type " $NF ", STT_TLS" : "") "\");"
        }' | $CC -x c -c - -o "$work/hiding.o"
    $LD -r "$work/visible.o" "$work/hiding.o" -o "$member"
done

rm -f "$archive"
$AR rcs "$archive" "${members[@]}"
