# enclose CGROUP PARENTS PROGRAM ARG…

enclosed() {
	seal_kernel
	echo 4096 | tee /sys/fs/cgroup/*/cpu.shares >/dev/null # on a busy machine, weigh as a few processes and not as one
	mkdir "$KUBETEST_FOLDER/run"
	mount -t tmpfs -o mode=755 run "$KUBETEST_FOLDER/run"
	ip link add nodes type bridge
	ip address add 10.77.0.1/24 dev nodes
	ip link set nodes up
	PATH=$(dirname "$(command -v kube-apiserver)"):$PATH # for the kubectl of the same version
	exec "$@"
}

mount --make-rprivate /
join_cgroups "$1" $2
in_new_cgroup_namespace enclosed "${@:3}"
