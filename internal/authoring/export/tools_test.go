//go:build integration

package export

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

func shell(t *testing.T, dir, script string, args ...string) (string, error) {
	t.Helper()
	cmd := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func mustShell(t *testing.T, dir, script string, args ...string) string {
	t.Helper()
	out, err := shell(t, dir, script, args...)
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return out
}

// podman keeps all its state in the test's folder. The engine's own defaults
// for limits need a capability that a test machine may lack.
const setUpPodman = `
cat >podman <<END
#!/bin/sh
CONTAINERS_CONF=$PWD/containers.conf exec podman --root $PWD/root --runroot $PWD/run --tmpdir $PWD/tmp --storage-driver vfs \
	--cgroup-manager cgroupfs --events-backend none --runtime runc "\$@"
END
chmod +x podman
printf '[containers]\ndefault_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]\n' >containers.conf
mkdir -p image/bin
cp "$(command -v busybox)" image/bin
for name in $(busybox --list); do [ -e "image/bin/$name" ] || ln -s busybox "image/bin/$name"; done
tar -C image -cf image.tar .
./podman import -q image.tar localhost/test
mkdir -p "a, 'b/secrets" "a, 'b/out"
cd "a, 'b"
echo public >file
echo private | tee .env >secrets/key
chmod 777 . out file`

func TestPodmanEnforcesTheExports(t *testing.T) {
	// podman refuses a long path for its state.
	dir, err := os.MkdirTemp("/var/tmp", "export")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { mustShell(t, dir, `./podman rmi -af; rm -rf "$PWD"`) })
	mustShell(t, dir, setUpPodman)
	project := dir + "/a, 'b"
	const keys = `
isolation: container
image: localhost/test
env: {A: "it's $HOME"}
workspace: {path: ., hide: secrets}
filesystem: {write: out}
network: {allow: a.test}
syscalls: {deny: [symlink, symlinkat]}
limits: {memory: 256MiB, scratch: 2MiB}`
	mustShell(t, dir, `printf %s "$1" >run.sh; printf %s "$2" >seccomp.json`, exported(t, "docker", project, keys).Text, exported(t, "seccomp", project, keys).Text)

	out := mustShell(t, dir, `DOCKER=./podman sh run.sh sh -c "$1"`, `
		echo "A=$A"; cat file .env secrets/key; echo "uid=$(id -u)"; grep -E 'CapBnd|NoNewPrivs' /proc/self/status
		echo "links=$(ls /sys/class/net)"; cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes
		touch file /x; echo kept >out/f; ln -s a /tmp/link; dd if=/dev/zero of=/tmp/big bs=1M count=4; true`)
	for _, want := range []string{
		"A=it's $HOME", "public", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "links=lo\n", "268435456",
		"file: Read-only", "/x: Read-only", "/tmp/link: Operation not permitted", "No space left",
	} {
		if !strings.Contains(out, want) {
			t.Errorf("no %q in\n%s", want, out)
		}
	}
	if strings.Contains(out, "private") || strings.Contains(out, "uid=0") || mustShell(t, project, "cat out/f") != "kept\n" {
		t.Errorf("a hidden file is shown, the user is root, or a write is lost:\n%s", out)
	}

	const probe = `./podman run --rm --network none --security-opt "seccomp=$1" localhost/test sh -c 'ln -s a b; unshare -U true; stty; mkdir c && echo made' 2>&1`
	if out := mustShell(t, dir, probe, dir+"/seccomp.json"); strings.Count(out, "Operation not permitted") != 2 || !strings.Contains(out, "Inappropriate ioctl") || !strings.Contains(out, "made") {
		t.Errorf("with the profile:\n%s", out)
	}
	if out := mustShell(t, dir, probe, "unconfined"); strings.Contains(out, "Operation not permitted") {
		t.Errorf("without the profile:\n%s", out)
	}
}

func TestAppArmorParserTakesTheProfile(t *testing.T) {
	const compile = `printf %s "$1" >profile; PATH=$PATH:/usr/sbin:/sbin apparmor_parser --skip-kernel-load --skip-cache --dump=rule-exprs profile`
	for keys, want := range map[string]string{
		"level: strict\nworkspace: {path: .}": `/srv/a b\{c,d\}\*"`,
		`workspace: {path: ., mode: direct, hide: ["s/**/k?", "*.{a,b}"]}
filesystem: {read: [/data, vendor], write: /out}
commands: {allow: [sh, /opt/t/**], deny: [curl, /opt/t/rm]}`: "/opt/t/",
	} {
		text := exported(t, "apparmor", `/srv/a b{c,d}*"`, keys).Text
		if out := mustShell(t, t.TempDir(), compile, text); !strings.Contains(out, want) {
			t.Errorf("no %s among the compiled rules:\n%s", want, out)
		}
		if _, err := shell(t, t.TempDir(), compile, strings.Replace(text, " rm,", " rq,", 1)); err == nil {
			t.Error("the parser takes a broken profile too")
		}
	}
}
