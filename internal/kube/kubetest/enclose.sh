# enclose CGROUP PARENTS PROGRAM ARG…

enclosed() {
	seal_kernel
	mkdir "$KUBETEST_FOLDER/run"
	mount -t tmpfs -o mode=755 run "$KUBETEST_FOLDER/run"
	ip link add nodes type bridge
	ip address add 10.77.0.1/24 dev nodes
	ip link set nodes up
	exec "$@"
}

mount --make-rprivate /
join_cgroups "$1" $2
in_new_cgroup_namespace enclosed "${@:3}"
