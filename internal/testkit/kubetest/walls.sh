# What the enclosure and each node do first, in their new namespaces.
set -euo pipefail

# join_cgroups NAME PARENT… moves this shell to a new child of each parent.
join_cgroups() {
	local parent
	for parent in "${@:2}"; do
		mkdir "$parent/$1"
		if [[ -e $parent/cpuset.cpus ]]; then
			cat "$parent/cpuset.cpus" >"$parent/$1/cpuset.cpus"
			cat "$parent/cpuset.mems" >"$parent/$1/cpuset.mems"
		fi
		echo 0 >"$parent/$1/cgroup.procs"
	done
}

# seal_kernel leaves no setting of the machine writable: only those of this
# network namespace, and the cgroups under this cgroup namespace's root.
seal_kernel() {
	local controllers folder
	mount -t proc proc /proc
	mount --bind /proc/sys /proc/sys
	mount --bind /proc/sys/net /proc/sys/net
	mount -o remount,bind,ro /proc/sys
	mount --bind /dev/null /dev/kmsg
	umount --recursive --lazy /sys
	mount -t sysfs -o ro sysfs /sys
	mount -t tmpfs -o mode=755 cgroups /sys/fs/cgroup
	for controllers in $(cut -d: -f2 /proc/self/cgroup); do
		folder=/sys/fs/cgroup/${controllers#name=}
		mkdir "$folder"
		[[ $controllers != name=* ]] || controllers=none,$controllers
		mount -t cgroup -o "$controllers" cgroup "$folder"
	done
	mount -t tmpfs -o mode=755 run /run
	ip link set lo up
	echo 1 >/proc/sys/net/ipv4/ip_forward
}

# in_new_cgroup_namespace FUNCTION ARG… goes on in that function.
in_new_cgroup_namespace() {
	exec unshare --cgroup bash -euo pipefail -c "$(declare -f); \"\$@\"" "$0" "$@"
}

