#!/bin/sh
# Runs npm in tree/ with the arguments "$@", on a host that has no npm. It runs after debian.sh.
#
# Debian's npm is unpacked in the work folder and goes when that does, so nothing is installed on the host.

echo '==> Downloading npm, which this host lacks'
bootstrap --variant=extract --include=base-files,coreutils,npm

# npm finds and trusts its registry as the host would.
cp --remove-destination /etc/hosts /etc/resolv.conf root/etc/
cp /etc/ssl/certs/ca-certificates.crt root/certificates.pem

echo '==> Downloading its packages'
mv tree root/tree
chroot root /usr/bin/env --chdir=/tree PATH=/usr/bin HOME=/tmp NODE_EXTRA_CA_CERTS=/certificates.pem npm "$@"
mv root/tree tree
