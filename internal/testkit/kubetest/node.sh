# node N, in the folder of the cluster's files. It ends when one of its programs does.

configure() {
	cat >/run/containerd.toml <<-END
		version = 2
		disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs",
		  "io.containerd.snapshotter.v1.btrfs", "io.containerd.snapshotter.v1.zfs", "io.containerd.snapshotter.v1.devmapper"]
		[plugins."io.containerd.grpc.v1.cri"]
		sandbox_image = "glassroom.test/pause:1"
		restrict_oom_score_adj = true
		disable_apparmor = true
		cni = {bin_dir = "/usr/lib/cni", conf_dir = "/run/cni"}
	END
	mkdir -p /run/cni /var/lib/kubelet/seccomp
	cp seccomp.json /var/lib/kubelet/seccomp/glassroom.json
	cat >/run/cni/pods.conflist <<-END
		{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp",
		  "ipam": {"type": "host-local", "subnet": "10.78.$1.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
	END
	cat >/run/kubelet.yaml <<-END
		apiVersion: kubelet.config.k8s.io/v1beta1
		kind: KubeletConfiguration
		authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
		authorization: {mode: AlwaysAllow}
		containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
		cgroupDriver: cgroupfs
		failSwapOn: false
		oomScoreAdj: 0
		resolvConf: ""
		volumePluginDir: /var/lib/kubelet/volumeplugins
		localStorageCapacityIsolation: false
		evictionHard: {memory.available: 1Mi}
		imageGCHighThresholdPercent: 100
		nodeLeaseDurationSeconds: 8
		nodeStatusUpdateFrequency: 2s
	END
}

node() {
	local name=node-$1 folder setting
	seal_kernel
	for folder in /var/lib /var/log; do mount -t tmpfs -o mode=755 node "$folder"; done
	# The kubelet insists on these values, and would set them for the whole machine.
	for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
		kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
		echo "${setting#*=}" >"/run/${setting//\//.}"
		mount --bind "/run/${setting//\//.}" "/proc/sys/${setting%=*}"
	done
	mount --make-rshared /
	hostname "$name"
	until ip link set eth0 up 2>/dev/null; do sleep 0.05; done
	ip address add "10.77.0.1$1/24" dev eth0
	ip route add default via 10.77.0.1
	configure "$1"

	containerd --config /run/containerd.toml &>"$name-containerd.log" &
	for image in ../*.tar; do ctr --connect-timeout 2m --namespace k8s.io images import "$image"; done
	until [[ -e ready ]]; do sleep 0.1; done
	kubelet --config /run/kubelet.yaml --kubeconfig "$KUBECONFIG" --node-ip "10.77.0.1$1" &>"$name-kubelet.log" &
	kube-proxy --kubeconfig "$KUBECONFIG" --proxy-mode iptables --cluster-cidr 10.78.0.0/16 --oom-score-adj 0 --conntrack-max-per-core 0 \
		--conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0 &>"$name-proxy.log" &
	wait -n
}

join_cgroups "node-$1" /sys/fs/cgroup/*
in_new_cgroup_namespace node "$1"
