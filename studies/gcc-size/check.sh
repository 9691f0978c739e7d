#!/bin/sh
# Link the object file, and compare what it prints with what it should.
set -e
program=$(mktemp)
trap 'rm -f "$program"' EXIT
gcc -o "$program" "$1"
output=$("$program")
echo "$output" | cmp - expected.txt
