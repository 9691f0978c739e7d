#!/bin/sh
# The bytes of machine code and constants in an object file. Unwind tables are left out.
size -A "$1" | awk '$1 ~ /^\.(text|rodata|data)/ { bytes += $2 } END { printf "{\"code\": %d}\n", bytes }'
