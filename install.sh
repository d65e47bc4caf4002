#!/usr/bin/env bash
# Installs or upgrades Ingle on Debian or Ubuntu, from this checkout or release archive.
set -euo pipefail
cd "$(dirname "$0")"

usage() {
  cat <<'END'
Usage: ./install.sh [--https WAY] [--name HOST] [--email ADDRESS] [--no-model]
       ./install.sh --uninstall [--purge]
       ./install.sh --archive

It is safe to run again, which is how to upgrade, and safe to interrupt. It uses sudo if it is not root.

  --https WAY   How a phone will reach Ingle. With a terminal, a first install asks. Without, it stays on localhost
                  lan        on your own network, with a certificate that each phone is shown how to trust
                  tailscale  through Tailscale Serve
                  domain     from anywhere, with a certificate from Let's Encrypt, whose terms you accept
                  proxy      behind a reverse proxy on this host
                  none       from this computer alone
  --name HOST   The host name or address that the phone will use
  --email       For Let's Encrypt
  --no-model    Does not download the memory's model (1.2 GB). Search then goes by words alone
  --uninstall   Removes the program and the service, and keeps /var/lib/ingle
  --purge       Removes that too
  --archive     Builds the release archive, and installs nothing
END
}

firecracker_version=1.16.1
firecracker_sha256=382a02a869e4d6d5cb14c40577f9545e8458021ea8b0b2d3fc10ec14d9c242e6
packages=(ca-certificates e2fsprogs git mmdebstrap mount squashfs-tools tzdata xfsprogs zstd)
bin=/usr/local/bin
data=/var/lib/ingle
unit=/etc/systemd/system/ingle.service
apparmor_profile=/etc/apparmor.d/ingle
# The last version that worked, and its database, for as long as an upgrade is under way.
previous=/var/lib/ingle-previous
completions=(bash:/usr/local/share/bash-completion/completions/ingle zsh:/usr/local/share/zsh/site-functions/_ingle
  fish:/usr/local/share/fish/vendor_completions.d/ingle.fish)

say() { printf '\n==> %s\n' "$*" >&2; }
note() { printf '%s\n' "$*" >&2; }
fail() { printf 'error: %s\n' "$*" >&2 && exit 1; }
misuse() { printf 'error: %s. See ./install.sh --help\n' "$*" >&2 && exit 2; }
as_root() { if [[ $EUID -eq 0 ]]; then "$@"; else sudo "$@"; fi; }
has_systemd() { [[ -d /run/systemd/system ]]; }
is_up() { as_root timeout 10 "$bin/ingle" user list &>/dev/null; }

# By a rename, so that a program that is running keeps its own file, and none is left half written.
put() {
  as_root install -D -m "$1" "$2" "$3.new"
  as_root sync "$3.new"
  as_root mv "$3.new" "$3"
}

# Whether version $1 is at least $2.
at_least() { printf '%s\n' "$2" "$1" | sort --check=quiet --version-sort; }

# A /dev/kvm without these flags (PVM) boots no stock kernel.
has_kvm() { [[ -e /dev/kvm ]] && grep -qwE 'vmx|svm' /proc/cpuinfo; }

free_gigabytes() { df --output=avail -BG "$1" | tr -dc 0-9; }

check_rust() {
  local needed found
  PATH=$PATH:${CARGO_HOME:-${HOME:-/root}/.cargo}/bin
  needed=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
  found=$(rustc --version 2>/dev/null | cut -d' ' -f2) ||
    fail "Rust $needed or newer is needed: see https://rustup.rs. If you have it, run this without sudo"
  at_least "$found" "$needed" ||
    fail "Rust $needed or newer is needed, and this is $found. Run \`rustup update\`, or get rustup from https://rustup.rs"
  command -v cargo >/dev/null || fail "Rust is here, but cargo is not. See https://rustup.rs"
  [[ $(free_gigabytes .) -ge 4 ]] || fail "building takes 4 GB of disk, and there is less than that here"
  packages+=(build-essential)
}

check_host() {
  local folder=/var/lib needed=3 said
  [[ $(uname -sm) == 'Linux x86_64' ]] || fail "Ingle runs on Linux on x86_64, and this is $(uname -sm)"
  command -v apt-get >/dev/null || fail "this script needs Debian or Ubuntu. docs/install.md says what to do by hand"
  [[ $EUID -eq 0 ]] || command -v sudo >/dev/null || fail "run this as root, or install sudo"
  as_root true || fail "installing needs root, and sudo did not give it"
  as_root unshare --pid --mount --fork true || fail "namespaces can't be made here. A container has to be privileged"

  if [[ -d $data ]]; then folder=$data; fi
  # A first build takes its 4 GB before the image is built.
  if [[ ! -f $program && ! -d ${CARGO_TARGET_DIR:-target}/release && $(stat -c %d .) == "$(stat -c %d $folder)" ]]; then needed=7; fi
  [[ $(free_gigabytes $folder) -ge $needed ]] || fail "installing takes $needed GB of disk in $folder, and there is less than that"
  [[ ,$(findmnt --noheadings --output OPTIONS --target $folder | tail -1), != *,noexec,* ]] ||
    fail "$folder is mounted noexec, so the machine image can't be built there"

  if [[ -f $program ]] && ! said=$("$program" --version 2>&1); then
    fail "the program in this archive does not run here, so install from a checkout. It says: $said"
  fi
  has_kvm || check_namespace_driver
}

check_namespace_driver() {
  local system
  note "There is no KVM here, so machines will use the namespace driver, which shares this host's kernel."
  at_least "$(uname -r)" 6.2 ||
    fail "without KVM, Ingle needs Linux 6.2 or newer, and this is $(uname -r). Install a newer kernel and reboot:" \
      "on Ubuntu 22.04 that is linux-generic-hwe-22.04, and on Debian 12 it is linux-image-amd64 from bookworm-backports"
  [[ -e /dev/loop-control ]] || fail "without KVM, Ingle needs loop devices. Run: modprobe loop"
  as_root unshare --user true || fail "without KVM, Ingle needs user namespaces, and they are turned off here"
  for system in ext4 overlay squashfs; do
    grep -qw $system /proc/filesystems || as_root modprobe --quiet $system ||
      fail "without KVM, Ingle needs the $system file system, and this kernel lacks it"
  done
}

# Whether a program listens on the TCP port $1, at an address that Ingle would listen on.
is_port_taken() {
  local any='0+' loopback=0100007F address
  address="($any|$loopback)"
  [[ $way != @(lan|domain) ]] || address='[0-9A-F]+'
  grep -qsE "^ *[0-9]+: $address:$(printf %04X "$1") [0-9A-F:]+ 0A " /proc/net/tcp /proc/net/tcp6
}

check_ports() {
  local port=4645 advice='Stop it, and run this again'
  # Settings that are kept may name any port, and a running Ingle holds its own.
  if [[ -z $way ]] && as_root test -s "$data/ingle.toml"; then return; fi
  if is_up; then return; fi
  if [[ $way == domain ]]; then port=443 advice='If that is your web server, choose --https proxy'; fi
  ! is_port_taken $port || fail "another program is listening on port $port. $advice"
}

# The image is built last, so this tries now whether Debian's packages can be reached. It installs nothing, and so needs no keys.
check_mirror() {
  local options said has_failed=''
  if as_root test -e "$data/images" || as_root test -s "$data/ingle.toml" || [[ -n ${INGLE_IMAGE_MIRROR:-} ]]; then return; fi
  # In a file, because a proxy's address can hold a password.
  options=$(mktemp)
  apt-config dump | grep -iE '^Acquire::https?::Proxy' >"$options" || true
  printf '%s "true";\n' Acquire::AllowInsecureRepositories APT::Get::AllowUnauthenticated >>"$options"
  said=$(as_root mmdebstrap --simulate --mode=root --variant=extract --include=base-files --skip=check/signed-by --aptopt="$options" \
    trixie /dev/null 2>&1 </dev/null) || has_failed=yes
  rm -f "$options"
  [[ -n $has_failed ]] || return 0
  note "$(grep -E '^(E|Err):' <<<"$said" | head -4)"
  fail "the machine image is made of Debian 13's packages, and they can't be reached." \
    "To use a mirror, put image_mirror = \"URL\" in $data/ingle.toml"
}

# An earlier run may have been cut off in the middle of installing, and a new server is often busy with its own updates.
settle_packages() {
  local said tries
  for tries in {1..120}; do
    if said=$(as_root env LC_ALL=C DEBIAN_FRONTEND=noninteractive dpkg --configure --pending 2>&1 </dev/null); then return; fi
    [[ $said == *'lock'*'by'*'process'* ]] || break
    [[ $tries -gt 1 ]] || echo "Waiting for another program to finish installing packages" >&2
    sleep 5
  done
  echo "$said" >&2
  # Packages that are only half there are for apt to finish.
  [[ $said == *'dependency problems'* ]] || fail "packages can't be installed here, for the reason above"
}

# Installs those of the packages "$@" that are missing. It never removes one.
install_packages() {
  local package missing=() install said
  for package; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  [[ ${#missing[@]} -gt 0 ]] || return 0

  say "Installing ${missing[*]}"
  settle_packages
  # One unreachable source is no reason to stop: the install itself fails if a package can't be had.
  as_root apt-get update -qq || true
  # Ubuntu's needrestart would otherwise restart the host's other services.
  install=(env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
    apt-get install --yes --no-remove --no-install-recommends --fix-broken -o DPkg::Lock::Timeout=600)
  if ! said=$(as_root "${install[@]}" --simulate "${missing[@]}" 2>&1); then
    note "$said"
    fail "apt can't install ${missing[*]} without removing packages, or at all. Its reason is above, and nothing was installed." \
      "If it can't find one on Ubuntu, run: add-apt-repository universe"
  fi
  as_root "${install[@]}" -qq "${missing[@]}" </dev/null
}

# Browsers still call some time zones by their old names, which Debian 13 and Ubuntu 24.04 keep in a package of their own.
install_old_time_zones() {
  [[ -e /usr/share/zoneinfo/Asia/Calcutta ]] || install_packages tzdata-legacy
}

install_firecracker() {
  local found release=v$firecracker_version scratch program
  found=$(firecracker --version 2>/dev/null | sed -n '1s/^Firecracker v//p') || true
  if command -v jailer >/dev/null && at_least "${found:-0}" "$firecracker_version"; then return; fi

  command -v curl >/dev/null || install_packages curl
  say "Installing Firecracker $firecracker_version"
  scratch=$(mktemp -d)
  curl -fsSL -o "$scratch/release.tgz" \
    "https://github.com/firecracker-microvm/firecracker/releases/download/$release/firecracker-$release-x86_64.tgz" ||
    fail "Firecracker could not be downloaded. Put firecracker and jailer $release in $bin, and run this again"
  sha256sum --check --status <<<"$firecracker_sha256  $scratch/release.tgz" ||
    fail "the Firecracker that was downloaded has the wrong checksum, and was not installed"
  tar -xzf "$scratch/release.tgz" -C "$scratch"
  for program in firecracker jailer; do
    as_root install "$scratch/release-$release-x86_64/$program-$release-x86_64" "$bin/$program"
  done
  rm -rf "$scratch"
}

build() {
  say "Building Ingle. This takes some minutes"
  cargo build --release --locked --package ingle
  program=${CARGO_TARGET_DIR:-target}/release/ingle
}

make_archive() {
  local folder=${CARGO_TARGET_DIR:-target} name
  name=$("$program" --version | tr ' ' -)-x86_64
  rm -rf "${folder:?}/$name"
  install -D "$program" "$folder/$name/ingle"
  cp -r --parents install.sh assets/ingle.{service,apparmor} README.md LICENSE docs "$folder/$name"
  tar --create --gzip --owner=0 --group=0 --file "$folder/$name.tar.gz" --directory "$folder" "$name"
  rm -rf "${folder:?}/$name"
  realpath "$folder/$name.tar.gz"
}

ask_the_way() {
  local ways=(lan tailscale domain proxy none) number=
  cat >&2 <<'END'

How will your phone reach Ingle?
  1  On my own network. Each phone is shown how to trust Ingle's certificate
  2  Through Tailscale
  3  From anywhere, at a domain of mine that leads to port 443 here. I accept Let's Encrypt's terms
  4  Through my reverse proxy
  5  It won't, for now
END
  until [[ $number == [1-5] ]]; do read -rp 'Choose a number: ' number; done
  way=${ways[number - 1]}
}

# The address of the interface that has the default route. A host's first address may be Docker's, or a VPN's.
lan_address() {
  local interface address
  interface=$(awk '$2 == "00000000" && $8 == "00000000" { print $1; exit }' /proc/net/route)
  address=$(ip -4 -oneline address show dev "$interface" 2>/dev/null | awk '{ sub("/.*", "", $4); print $4; exit }') || true
  echo "${address:-$(hostname -I 2>/dev/null | cut -d' ' -f1)}"
}

# The name that Avahi announces for this host on its network. It prints none where this script could not start Avahi.
local_name() {
  local host
  has_systemd || return 0
  if systemctl is-active --quiet avahi-daemon; then
    # Its settings may give it another name than the host's, and it picks one itself if that is taken.
    host=$(busctl call org.freedesktop.Avahi / org.freedesktop.Avahi.Server GetHostName 2>/dev/null | cut -d'"' -f2) || true
  fi
  host=${host:-${HOSTNAME%%.*}}
  if [[ $host =~ ^[A-Za-z0-9-]+$ && $host != localhost ]]; then echo "${host,,}.local"; fi
}

choose_name() {
  local usual='' announced
  case $way in
    none) return ;;
    lan)
      usual=$(lan_address)
      announced=$(local_name)
      if [[ -z $name && -t 0 && -n $announced ]]; then
        note "Passkeys need a name. For $announced, this script installs Avahi, which announces it to phones on this network."
        note "An address, such as $usual, also works over a VPN, but phones then sign in by links."
        usual=$announced
      elif [[ -z $name ]]; then
        note "With an address, phones sign in by links. Passkeys need a name that leads here."
      fi
      ;;
    tailscale)
      command -v tailscale >/dev/null || fail "Tailscale is not installed. Install it, run \`tailscale up\`, and run this again"
      tailscale status >/dev/null || fail "Tailscale is not connected. Run \`tailscale up\`, and run this again"
      usual=$(tailscale status --json --peers=false | sed -n 's/.*"DNSName": "\(.*\)\.".*/\1/p' | head -1)
      ;;
  esac
  if [[ -z $name && -t 0 ]]; then read -rep 'The name or address that the phone will use: ' -i "$usual" name; fi
  name=${name:-$usual} name=${name,,} name=${name#http*://} name=${name%/}
  [[ $name =~ ^[a-z0-9.-]+$ || $way == proxy && $name =~ ^[a-z0-9.-]+:[0-9]+$ ]] ||
    misuse "--https $way needs --name, with a host such as ingle.example.org"
}

# A phone finds a name that ends in .local only if the host announces it, which a server does not do by itself.
announce_name() {
  local announced
  [[ $way == lan && $name == *.local ]] || return 0
  announced=$(local_name)
  if [[ $name != "$announced" ]]; then
    note "This host does not announce $name, so phones will find it only if something else does.${announced:+ It can announce $announced.}"
    return
  fi
  install_packages avahi-daemon
  as_root systemctl enable --now --quiet avahi-daemon || fail "Avahi did not start, so phones would not find $name. Choose an address"
  # Avahi takes a moment to find out whether another host has the name.
  sleep 3
  announced=$(local_name)
  [[ $name == "$announced" ]] || fail "another host on this network is called $name. Run this again with --name $announced"
}

settings_for_the_way() {
  case $way in
    lan) printf '%s\n' 'listen = "0.0.0.0:4645"' "public_url = \"https://$name:4645\"" 'tls = "local"' ;;
    domain) printf '%s\n' 'listen = "0.0.0.0:443"' "public_url = \"https://$name\"" 'tls = "acme"' ${email:+"acme_email = \"$email\""} ;;
    tailscale | proxy)
      printf '%s\n' "public_url = \"https://$name\"" "preview_url = \"https://${name%:*}:8443\"" 'trusted_proxies = "127.0.0.1"'
      ;;
  esac
}

# Every other setting is kept.
write_settings() {
  local scratch
  scratch=$(mktemp)
  settings_for_the_way >"$scratch"
  if as_root test -e "$data/ingle.toml"; then
    as_root "$program" settings-text | sed -E '/^\s*(listen|public_url|preview_url|tls|acme_email|trusted_proxies)\s*=/d' >>"$scratch"
  fi
  put 640 "$scratch" "$data/ingle.toml"
  rm -f "$scratch"
  if [[ $way == tailscale ]]; then
    as_root tailscale serve --bg --https=443 http://127.0.0.1:4645
    as_root tailscale serve --bg --https=8443 http://127.0.0.1:4646
  fi
}

prepare() {
  id ingle &>/dev/null || as_root useradd --system --user-group --no-create-home --home-dir "$data" --shell /usr/sbin/nologin ingle
  as_root test -d "$data" || as_root install -d -m 700 "$data"
  say "Building the machine image, unless it is there. This takes a few minutes"
  as_root "$program" image build
}

# Ubuntu 24.04 limits user namespaces, which browsers' machines need. The profile has to be loaded before Ingle starts.
install_apparmor_profile() {
  [[ $(as_root cat /proc/sys/kernel/apparmor_restrict_unprivileged_userns 2>/dev/null) == 1 ]] || return 0
  install_packages apparmor
  put 644 assets/ingle.apparmor "$apparmor_profile"
  as_root apparmor_parser --replace "$apparmor_profile" ||
    note "AppArmor did not take Ingle's profile, for the reason above. Without KVM, agents will have no browser."
}

install_files() {
  local completion
  put 755 "$program" "$bin/ingle"
  if has_systemd; then put 644 assets/ingle.service "$unit"; fi
  for completion in "${completions[@]}"; do
    { "$program" completions "${completion%%:*}" || true; } | put 644 /dev/stdin "${completion#*:}"
  done
}

# It must answer, and still do so a moment later.
start_service() {
  as_root systemctl daemon-reload
  as_root systemctl reset-failed ingle 2>/dev/null || true
  as_root systemctl enable --quiet ingle
  as_root systemctl restart ingle || return 1
  for _ in {1..600}; do
    if is_up; then sleep 3 && is_up && return; fi
    as_root systemctl is-active --quiet ingle || return 1
    sleep 0.5
  done
  return 1
}

keep_previous() {
  local file files=("$bin/ingle" "$unit" "$data"/ingle.{db,db-wal,toml})
  # After a run that was cut off, what it kept is still the last that worked, unless Ingle has come up since.
  if as_root test -d "$previous" && ! is_up; then return; fi
  as_root rm -rf "$previous" "$previous.new"
  as_root test -e "$bin/ingle" -a -e "$data/ingle.db" || return 0
  as_root systemctl stop ingle 2>/dev/null || true
  as_root install -d -m 700 "$previous.new"
  # With no pool yet, the new version will move the machines' disks into one, where the old version can't find them.
  as_root test -e "$data/disks.img" || files+=("$data/machines")
  for file in "${files[@]}"; do
    if ! as_root test -e "$file" || as_root cp -a --reflink=auto "$file" "$previous.new"; then continue; fi
    as_root rm -rf "$previous.new"
    as_root systemctl start ingle
    fail "$file could not be copied, so nothing was upgraded. Is the disk full?"
  done
  as_root sync --file-system "$previous.new"
  as_root mv "$previous.new" "$previous"
}

put_previous_back() {
  as_root systemctl stop ingle
  as_root rm -f "$data"/ingle.db-{wal,shm}
  if as_root test -d "$previous/machines"; then
    as_root rm -rf "$data/machines" "$data"/disks.{img,spare}
    as_root cp -a --reflink=auto "$previous/machines" "$data"
  fi
  as_root find "$previous" -maxdepth 1 \( -name 'ingle.db*' -o -name ingle.toml \) -exec cp -a --remove-destination -t "$data" {} +
  put 755 "$previous/ingle" "$bin/ingle"
  if as_root test -e "$previous/ingle.service"; then put 644 "$previous/ingle.service" "$unit"; fi
  start_service || fail "the new version did not start, and nor does the old one. It is kept in $previous"
  as_root rm -rf "$previous"
  fail "the new version did not start, so the old one and its data are back, and running. The log is above"
}

# Ingle works without it, so a failure stops nothing.
install_memory_model() {
  local later="Until then, search goes by words alone."
  if [[ -n $no_model ]] || as_root "$bin/ingle" memory model status --json | grep -q '"installed": true'; then return; fi
  say "Downloading the model that searches memories by meaning"
  if [[ $(as_root df --output=avail -BG "$data" | tr -dc 0-9) -lt 3 ]]; then
    note "There is too little disk for it. Make room, and run \`sudo ingle memory model install\`. $later"
  elif ! as_root "$bin/ingle" memory model install >&2; then
    note "To try again, run \`sudo ingle memory model install\`. $later"
  fi
}

install_service() {
  keep_previous
  [[ -z $way ]] || write_settings
  install_files
  say "Starting Ingle"
  if ! start_service; then
    as_root journalctl --unit ingle --lines 20 --no-pager >&2 || true
    if as_root test -d "$previous"; then put_previous_back; fi
    fail "Ingle did not start. Its log is above"
  fi
  as_root rm -rf "$previous"
  install_memory_model
  [[ $way != proxy ]] || say "Now point your proxy at port 4645, as docs/https.md shows, and run \`sudo ingle doctor\`"
  say "Ingle is running. Sign in with this link"
  as_root "$bin/ingle" link
}

run_in_foreground() {
  [[ -z $way ]] || write_settings
  install_files
  if is_up; then
    say "Ingle is running already. Stop it and run \`ingle serve\` to use the new build"
    return
  fi
  say "There is no systemd here, so Ingle runs in the foreground. Ctrl-C stops it, and \`ingle serve\` starts it again"
  (
    for _ in {1..60}; do
      if is_up; then install_memory_model && break; fi
      sleep 1
    done
  ) &
  if [[ $EUID -eq 0 ]]; then exec "$bin/ingle" serve; else exec sudo "$bin/ingle" serve; fi
}

uninstall() {
  if has_systemd && [[ -e $unit ]]; then
    as_root systemctl disable --now --quiet ingle
    as_root rm "$unit"
    as_root systemctl daemon-reload
  fi
  ! is_up || fail "Ingle is still running. Stop it, and run this again"
  if [[ -e $apparmor_profile ]]; then as_root apparmor_parser --remove "$apparmor_profile" || true; fi
  as_root rm -rf "$bin/ingle" "${completions[@]#*:}" "$apparmor_profile" "$previous"
  if [[ -z $purge ]]; then
    say "Ingle is removed. Its data is still in $data, and --uninstall --purge removes that"
    return
  fi
  as_root rm -rf --one-file-system "$data"
  ! id ingle &>/dev/null || as_root userdel ingle
  say "Ingle is removed, with its data"
}

task=install way='' name='' email='' purge='' no_model='' program=./ingle
while [[ $# -gt 0 ]]; do
  case $1 in
    --https | --name | --email) [[ $# -gt 1 ]] || misuse "$1 needs a value" ;;&
    --https) way=$2 && shift ;;
    --name) name=$2 && shift ;;
    --email) email=$2 && shift ;;
    --uninstall | --archive) task=${1#--} ;;
    --purge) purge=yes ;;
    --no-model) no_model=yes ;;
    -h | --help) usage && exit ;;
    *) misuse "there is no option $1" ;;
  esac
  shift
done
[[ $way == @(|lan|tailscale|domain|proxy|none) ]] || misuse "--https is lan, tailscale, domain, proxy or none"
[[ -z $name$email || -n $way ]] || misuse "--name and --email go with --https"
[[ $email =~ ^([^[:space:]\"\\]+@[^[:space:]\"\\]+)?$ ]] || misuse "$email is not an email address"
[[ -z $purge || $task == uninstall ]] || misuse "--purge goes with --uninstall"

case $task in
  uninstall) uninstall ;;
  archive)
    check_rust
    build
    make_archive
    ;;
  install)
    [[ -f $program ]] || check_rust
    check_host
    if [[ -z $way && -t 0 ]] && ! as_root test -e "$data/ingle.db"; then ask_the_way; fi
    [[ -z $way ]] || choose_name
    check_ports
    install_packages "${packages[@]}"
    install_old_time_zones
    check_mirror
    announce_name
    install_apparmor_profile
    if has_kvm; then install_firecracker; fi
    [[ -f $program ]] || build
    prepare
    if has_systemd; then install_service; else run_in_foreground; fi
    ;;
esac
