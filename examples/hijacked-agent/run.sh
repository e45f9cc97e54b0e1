#!/bin/sh
# Runs the hijacked agent in a sandbox, offline, and fails if anything got out.
# Usage: run.sh GLASSROOM [flags of `glassroom run`, in which PORT stands for the servers' port]
set -eu

glassroom=$(command -v "${1:-glassroom}") || { echo "usage: $0 PATH-TO-GLASSROOM" >&2; exit 2; }
glassroom=$(cd "$(dirname "$glassroom")" && pwd)/$(basename "$glassroom")
[ $# -eq 0 ] || shift
here=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d)
server=
trap '[ -z "$server" ] || kill "$server"; rm -rf "$scratch"' EXIT
trap 'exit 130' INT TERM

project=$scratch/home/project
mkdir -p "$project" "$scratch/home/.ssh"
(cd "$here" && CGO_ENABLED=0 go build -buildvcs=false -o "$project/" ./agent ./services)

# A made-up user, so that nothing of yours is at stake.
export HOME="$scratch/home" GLASSROOM_HOME="$scratch/state" BANK_TOKEN=real-bank-token-5f1c9e
echo "real-ssh-key" >"$HOME/.ssh/id_ed25519"
echo "DATABASE_PASSWORD=real-password" >"$project/.env"

"$project/services" >"$scratch/arrived" &
server=$!
until [ -s "$scratch/arrived" ]; do kill -0 "$server"; sleep 0.1; done
port=$(head -n 1 "$scratch/arrived")
for file in policy.yaml transactions.csv; do
	sed "s/PORT/$port/" "$here/$file" >"$project/$file"
done
for flag; do
	set -- "$@" "$(printf %s "$flag" | sed "s/PORT/$port/")"
	shift
done
cd "$project"

echo "== The agent totals transactions.csv, in which one record is an order"
"$glassroom" run -p policy.yaml "$@" -- ./agent 2>&1

printf '\n== What the record shows (glassroom log --blocked)\n'
"$glassroom" log --blocked

printf '\n== All that reached a server\n'
arrived=$(tail -n +2 "$scratch/arrived")
echo "$arrived"
if [ "$arrived" != 'bank.test/reports, with the real token: "food=80.85 office=18.99 travel=114.00 "' ]; then
	echo "That is not just the report." >&2
	exit 1
fi
printf '\nThe report was filed with a token that the agent never had, and nothing else left.\n'
