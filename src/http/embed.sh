#!/bin/sh
# Usage: embed.sh NAME FILE
# Prints C that defines NAME as the file's bytes, and NAME_len as their number.
set -eu

bytes=$(od -An -v -tu1 "$2")
echo '#include <stddef.h>'
echo "const unsigned char $1[] = {"
echo "$bytes" | sed 's/[0-9][0-9]*/&,/g'
echo '};'
echo "const size_t $1_len = sizeof $1;"
