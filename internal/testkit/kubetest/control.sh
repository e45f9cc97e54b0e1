# The control plane, in the folder of the cluster's files.
set -euo pipefail

etcd --data-dir etcd --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 \
	--listen-peer-urls http://127.0.0.1:2380 &>etcd.log &

kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address 10.77.0.1 --service-cluster-ip-range 10.79.0.0/24 \
	--tls-cert-file cert.pem --tls-private-key-file key.pem --token-auth-file tokens.csv --authorization-mode RBAC \
	--service-account-issuer https://10.77.0.1:6443 --service-account-key-file cert.pem --service-account-signing-key-file key.pem \
	--enable-admission-plugins OwnerReferencesPermissionEnforcement --kubelet-preferred-address-types InternalIP &>apiserver.log &
echo $! >apiserver.pid

until kubectl get --raw /readyz &>/dev/null; do sleep 0.5; done

kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 --root-ca-file cert.pem \
	--service-account-private-key-file key.pem --flex-volume-plugin-dir plugins --controller-start-interval 0 \
	--kube-api-qps 200 --kube-api-burst 400 --node-monitor-period 2s --node-monitor-grace-period 20s &>controllers.log &

kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 &>scheduler.log &
wait
