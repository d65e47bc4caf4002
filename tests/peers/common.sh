# shellcheck shell=bash
# What the scripts beside this one share. Each is run as root, as: SCRIPT PROGRAMS HOME

# Starts the script again in a network namespace of its own, so that the program has no way out.
if [[ -z ${HAS_NO_WAY_OUT:-} ]]; then
  mkdir -p "$2"
  programs=$(realpath "$1")
  exec unshare --net env -i HAS_NO_WAY_OUT=1 LANG=C.UTF-8 HOME="$(realpath "$2")" \
    PATH="$programs/h/bin:$programs/node/bin:$programs/oc/node_modules/.bin:$PATH" "$(realpath "$0")" </dev/null
fi
ip link set lo up
python3 "$(dirname "$0")/model.py" 18080 2>/dev/null &
started=("$!")
# OpenClaw's gateway does not end on TERM while Telegram is out of reach.
trap 'kill -KILL "${started[@]}"' EXIT
cd "$HOME" || exit
