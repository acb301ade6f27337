#!/bin/sh
# usage: hip_build.sh RUNTIME SOURCE OUTPUT [FLAGS...]
# Builds a HIP program with Debian's clang, for the runtime installed in RUNTIME and over the mock HSA beside it.
set -eu
runtime=$1 source=$2 output=$3 here=$(dirname "$0")
shift 3
if [ ! -e libhsa-runtime64.so.1 ]; then
    # Whatever else HIP is linked to succeeds, and does nothing.
    nm -Du "$runtime/lib/libamdhip64.so" | sed -n 's/.* \(hsa_[a-z0-9_]*\).*/__attribute__((weak)) int \1() { return 0; }/p' >rest.c
    echo 'ROCR_1 { global: hsa_*; };' >hsa.map
    cc -shared -fPIC -O2 -pthread -isystem "$runtime/include" -DKERNEL_NS="${KERNEL_NS:-20000}" "$here/mock_hsa.c" rest.c \
        -Wl,-soname,libhsa-runtime64.so.1,--version-script=hsa.map -o libhsa-runtime64.so.1
fi
clang++-22 -x hip --offload-arch=gfx900 -mcode-object-version=5 -nogpulib -nogpuinc --no-offload-new-driver -O1 -fPIC \
    -Wall -Werror -isystem "$runtime/include" -I "$here" -c "$source" -o "$output.o"
c++ "$output.o" -Wl,--no-as-needed libhsa-runtime64.so.1 "$runtime/lib/libamdhip64.so" "$@" \
    -Wl,-rpath,"$PWD:$runtime/lib",--allow-shlib-undefined -o "$output"
