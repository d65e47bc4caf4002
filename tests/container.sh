# shellcheck shell=bash
# Boots a clean root with systemd, and with this build's release in /root/release. It is for tests/install and tests/upgrade,
# whose first argument is the root's suite. The others are for mmdebstrap.

# shellcheck source=tests/common.sh
. tests/common.sh
[[ $EUID -eq 0 ]] || exec sudo env "PATH=$PATH" "$0" "$@"

need_packages mmdebstrap debian-archive-keyring systemd-container
program=${INGLE_TEST_BINARY:-$target/debug/ingle}
[[ -n ${INGLE_TEST_BINARY:-} ]] || cargo build --locked
root=$target/tmp/install-root
rm -rf --one-file-system "$root"
apt-config dump | grep -iE '^Acquire::https?::Proxy' >"$target/tmp/proxy.conf" || true
mmdebstrap --quiet --variant=apt --include=systemd-sysv,dbus,passwd --dpkgopt=force-unsafe-io --aptopt="$target/tmp/proxy.conf" "${@:2}" \
  "${1:-trixie}" "$root"
install -D "$program" "$root/root/release/ingle"
cp --parents install.sh assets/ingle.{service,apparmor} "$root/root/release"
# It finds and trusts servers as this host does, which matters behind a proxy that inspects HTTPS.
cp --remove-destination /etc/hosts /etc/resolv.conf "$root/etc"
install -D -m 644 /etc/ssl/certs/ca-certificates.crt "$root/usr/local/share/ca-certificates/host.crt"

# The launcher needs what a real host has: loop devices, and a /proc and a /sys with nothing over them.
devices=(--bind /dev/loop-control)
for number in {0..31}; do
  [[ -e /dev/loop$number ]] || mknod "/dev/loop$number" b 7 "$number"
  devices+=(--bind "/dev/loop$number")
done
SYSTEMD_NSPAWN_API_VFS_WRITABLE=1 SYSTEMD_SECCOMP=0 SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1 systemd-nspawn --boot --directory "$root" --register=no --keep-unit \
  --console=passive --timezone=off --resolv-conf=off --capability=all "${devices[@]}" &>"$target/tmp/install.log" &
nspawn=$!
trap 'kill $nspawn; wait $nspawn || true; rm -rf --one-file-system "$root"' EXIT
inside() {
  nsenter --all --target "$(pgrep --parent $nspawn --exact systemd)" env -i PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=/root bash -euo pipefail -c "$1" </dev/null
}
for _ in {1..100}; do
  if inside 'systemctl is-active --quiet multi-user.target' 2>/dev/null; then break; fi
  sleep 0.3
done
inside 'mkdir /run/proc && mount -t proc proc /run/proc'

step() { printf '\n== %s\n' "$1" && inside "$2"; }
