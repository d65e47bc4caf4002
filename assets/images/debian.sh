#!/bin/sh
# What every recipe begins with. A recipe builds an image in the current folder: root.squashfs, the kernel as vmlinuz,
# and under modules/ the modules that every VM needs, numbered in the order in which they load.
#
# Takes DEBIAN_ARCHIVE and DEBIAN_SECURITY_ARCHIVE, and MIRROR, which replaces both unless it is empty. A line that
# starts with "==> " is a step for the user to see.
set -eu
umask 022

archive=${MIRROR:-$DEBIAN_ARCHIVE}

# Puts Debian 13's signing keys in keys/. The host's own keyring is not used, because it may be older than Debian 13.
#
# The keys come from the mirror's keyring package, which nothing can verify yet. So the package is not installed: only
# the three keys are read from it, and each must have the SHA-256 that is given here. A point release adds other keys to
# the package, and leaves these as they are.
fetch_keys() {
  mkdir -p keys unverified/etc/apt/apt.conf.d unverified/etc/apt/preferences.d unverified/var/lib/apt/lists/partial unverified/var/cache/apt
  echo "deb [trusted=yes arch=amd64 target=Packages] $archive trixie main" >unverified/etc/apt/sources.list
  cp apt.conf unverified/apt.conf
  printf 'Dir "%s";\nDir::State::Status "/dev/null";\n' "$PWD/unverified" >>unverified/apt.conf
  (
    cd unverified
    export APT_CONFIG="$PWD/apt.conf"
    # apt warns that it has no keys, so what it says is shown only if it fails.
    if ! { apt-get update --error-on=any && apt-get download debian-archive-keyring; } >apt.log 2>&1; then
      cat apt.log
      exit 1
    fi
  )
  take_key trixie-automatic 8dbd0029697f8c9b009eeb9a153c6536b62ca031fa0a5b4cec74e8d718fccef6
  take_key trixie-security-automatic be1a7981908ab9010352131fcbf101a9556f6a61db76a19a1c146d31ef2d72d8
  take_key trixie-stable abced156a22aa8683b228299ac35c1ea51515eef900cec0e562f56716dfe3915
}

# Copies the key named $1 from the keyring package to keys/, and stops the build unless its SHA-256 is $2.
take_key() {
  dpkg-deb --fsys-tarfile unverified/debian-archive-keyring_*.deb |
    tar --extract --to-stdout "./usr/share/keyrings/debian-archive-$1.pgp" | head -c 1M >"keys/$1.gpg"
  if ! echo "$2  keys/$1.gpg" | sha256sum --check --status; then
    echo "E: The mirror's copy of Debian's key $1 is not the one that Ingle knows. Try another mirror, or upgrade Ingle"
    exit 1
  fi
}

# They are spelled out, because an mmdebstrap that is older than Debian 13 would leave out its security updates.
list_sources() {
  echo "deb $archive trixie main"
  if [ -z "$MIRROR" ]; then
    echo "deb $archive trixie-updates main"
    echo "deb $DEBIAN_SECURITY_ARCHIVE trixie-security main"
  fi
}

# Runs mmdebstrap with the options "$@", to put Debian 13 in root/.
bootstrap() {
  # The new root has an apt configuration of its own, so the host's proxy has to be carried in.
  apt-config dump | grep -iE '^Acquire::https?::Proxy' >apt.conf || true
  # apt's own user can't enter this folder.
  echo 'APT::Sandbox::User "root";' >>apt.conf

  fetch_keys
  list_sources >sources.list
  mmdebstrap --verbose --mode=root --architectures=amd64 --aptopt="$PWD/apt.conf" --keyring="$PWD/keys" --skip=check/signed-by \
    "$@" trixie root - <sources.list
}

# Installs Debian in root/, with the comma-separated packages $1.
install_debian() {
  packages=ca-certificates,kmod,libnss-myhostname,xz-utils,$1
  boot_modules='virtio_mmio virtio_blk virtio_balloon squashfs overlay vmw_vsock_virtio_transport nft_chain_nat nft_nat'

  # The kernel is downloaded inside the new root, so that apt checks it against the same signed index.
  # shellcheck disable=SC2016
  fetch_kernel='chroot "$1" sh -ec "cd /tmp; apt-get download \$(
    apt-cache depends linux-image-cloud-amd64 | sed -n \"s/^ *Depends: \(linux-image-.*\)/\1/p\")"
    mv "$1"/tmp/linux-image-*.deb kernel.deb'

  echo '==> Installing Debian 13'
  bootstrap --variant=apt --include="$packages" --dpkgopt=force-unsafe-io \
    --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-include=/usr/share/doc/*/copyright' \
    --customize-hook='echo "==> Downloading the kernel" >&2' --customize-hook="$fetch_kernel"
  # dpkg did not sync its files, because a build that is cut off is thrown away. In a machine, it must.
  sed -i /force-unsafe-io/d root/etc/dpkg/dpkg.cfg.d/99mmdebstrap

  echo '==> Unpacking the kernel'
  dpkg-deb -x kernel.deb kernel
  mv kernel/boot/vmlinuz-* vmlinuz
  release=$(ls kernel/usr/lib/modules)
  mkdir -p root/usr/lib/modules modules
  mv "kernel/usr/lib/modules/$release" root/usr/lib/modules/
  chroot root depmod "$release"
  number=10
  # shellcheck disable=SC2086
  for module in $(chroot root modprobe -S "$release" --show-depends -a $boot_modules | awk '$1 == "insmod" && !seen[$2]++ { print $2 }'); do
    chroot root xz -dcf "$module" >"modules/$number-$(basename "$module" .xz)"
    number=$((number + 1))
  done

  # Nothing of this host may stay in the image: a proxy's address can hold a password.
  rm -f root/etc/apt/apt.conf.d/99mmdebstrap root/etc/resolv.conf root/etc/cron.daily/apt-compat
  rm -f root/etc/systemd/system/timers.target.wants/apt-daily*.timer
  echo 'nameserver 127.0.0.1' >root/etc/resolv.conf
  echo ingle >root/etc/hostname
  printf '127.0.0.1 localhost\n::1 localhost\n' >root/etc/hosts
}

pack() {
  mkdir -p root/workspace root/memory
  find root/dev -mindepth 1 -delete
  echo '==> Packing the image'
  mksquashfs root root.squashfs -comp zstd -Xcompression-level 9 -noappend -quiet -no-progress
}
