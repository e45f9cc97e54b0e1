# build FOLDER IMAGE OTHER-IMAGE. No registry is asked: the base is BusyBox and this machine's bash.
set -euo pipefail
for tool in etcd kube-apiserver kubelet kube-proxy kubectl containerd ctr runc iptables ip busybox /usr/lib/cni/ptp; do
	command -v "$tool" >/dev/null || { echo "$tool is missing: run \`make integration\`, or export PATH=\$(.ci/tools .ci/needs/*.txt)"; exit 1; }
done
cd "$(dirname "$(go env GOMOD)")"
packaging/build "$1/bin/glassroom"
go build -ldflags='-s -w' -o "$1/bin/" ./cmd/glassroom-kube ./deploy/image
cp -r deploy "$1"
cd "$1"
umask 022

mkdir -p pause base/{etc,tmp,usr/{bin,lib,lib64,share}}
cp "$(command -v busybox)" pause/sleep
cp "$(command -v busybox)" /bin/bash base/usr/bin
for folder in bin lib lib64; do ln -s "usr/$folder" base; done
for library in $(ldd /bin/bash | grep -o '/[^ ]*'); do install -D "$library" "base/usr${library#/usr}"; done
for name in $(busybox --list); do [[ -e base/usr/bin/$name ]] || ln -s busybox "base/usr/bin/$name"; done

bin/image -base pause -name glassroom.test/pause:1 -o pause.tar -entrypoint '/sleep 2147483647'
bin/image -base base -name "$2" -o glassroom.tar bin/glassroom bin/glassroom-kube
echo other >base/usr/share/other
bin/image -base base -name "$3" -o other.tar bin/glassroom
