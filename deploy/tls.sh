#!/bin/sh
# Makes a key, a certificate and Dask settings that admit only those who hold that key.
#
#   deploy/tls.sh FOLDER [PATH]
#
# Give the scheduler, the workers and the client a copy of FOLDER and set DASK_CONFIG to it. PATH is where they
# will find it, if not at FOLDER. Dask reads /etc/dask without being told.
set -eu

folder=${1:?usage: tls.sh FOLDER [PATH]}
if [ -e "$folder/tls.key" ]; then
    echo "$folder already holds a key. Remove it first to make another." >&2
    exit 1
fi
umask 077
mkdir -p "$folder"
path=$(printf %s "${2:-$(cd "$folder" && pwd)}" | sed "s/'/''/g")

openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 365 -subj /CN=dkselect \
    -keyout "$folder/tls.key" -out "$folder/tls.crt"

cat > "$folder/tls.yaml" <<EOF
distributed:
  comm:
    require-encryption: true
    default-scheme: tls
    tls:
      ca-file: '$path/tls.crt'
      scheduler: {cert: '$path/tls.crt', key: '$path/tls.key'}
      worker: {cert: '$path/tls.crt', key: '$path/tls.key'}
      client: {cert: '$path/tls.crt', key: '$path/tls.key'}
EOF
