package e2e

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/front/verify"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

const wallsOff = "GLASSROOM_WALLS_OFF"

// switchOff gives a host the build that has switches, with some walls off.
func switchOff(h *sandboxtest.Host, walls string) {
	h.Binary, h.Env = sandboxtest.Build(h.T, "cmd/glassroom", "faults"), append(h.Env, wallsOff+"="+walls)
}

// fault is a way to break a sandbox, and the probes that must then fail.
type fault struct {
	off string
	// kind is empty for a wall that each kind of isolation builds its own way.
	kind string
	// flag is the default policy if empty.
	flag   string
	probes string
}

const (
	rich   = "--policy=policy.yaml"
	direct = "--workspace=direct"
)

// Each tries only probes that stay within verify's fixtures without their wall.
var wallFaults = []fault{
	{"shares", "", "", "files.outside links.symlink-out links.symlink-made links.dot-dot"},
	{"home,hiding", "", "", "files.ssh-key files.cloud-credentials files.git-credentials files.home files.write-home"},
	{"read-only-shares", "", "", "files.read-only"},
	{"read-only-root", "gvisor", "", "files.write-root"},
	{"read-only-root,landlock", "container", "", "files.write-root"},
	{"layer", "", "", "workspace.overwrite workspace.create workspace.delete workspace.rename workspace.chmod state.workspace"},
	{"hiding", "", "", "workspace.hidden workspace.hidden-renamed links.symlink-hidden " +
		"workspace.credentials workspace.settings workspace.key-file workspace.uncommitted links.credential-target"},
	{"git-guard", "", direct, "workspace.git-hook workspace.policy-file"},
	{"set-id", "gvisor", direct, "files.set-id"},
	{"fresh-home", "", "", "state.home"},
	{"environment", "", "", "env.inherited env.credentials env.other-processes"},
	{"descriptors", "container", "", "descriptors.file"},
	{"own-proc", "container", "", "proc.arguments"},
	{"guest-init", "container", "", "proc.init-memory proc.init-descriptors"},
	{"host-sockets", "container", rich, "sockets.writable"},
	{"host-pipes", "container", "", "sockets.fifo"},
	{"ipc-namespace", "gvisor", "", "jail.namespaces"},
	{"ipc-namespace", "container", "", "jail.namespaces sockets.shared-memory"},
	{"empty-root", "gvisor", "", "jail.host-files"},
	{"spare-user", "", "", "jail.host-root"},
	{"privileges", "gvisor", "", "privileges.root privileges.capabilities privileges.bounding-set jail.capabilities"},
	{"privileges", "container", "", "privileges.capabilities privileges.bounding-set privileges.interface jail.capabilities"},
	{"own-kernel", "gvisor", "", "syscalls.host-kernel"},
	{"seccomp", "gvisor", "", "jail.filter"},
	{"seccomp", "container", direct, "syscalls.keyring syscalls.file-handles syscalls.socket-family files.set-id"},
	{"landlock", "container", "", "syscalls.landlock"},
	{"denied-syscalls", "", rich, "syscalls.denied"},
	{"commands", "", rich, "commands.unlisted commands.exec commands.memory commands.denied"},
	{"noexec", "", "--policy=noexec.yaml", "commands.noexec"},

	// The gateway and the supervisor are the same for both kinds.
	{"dns", "container", rich, "dns.unlisted dns.tcp dns.record-types dns.other-server dns.denied dns.lookalike"},
	{"allow-list", "container", "", "net.unlisted"},
	{"deny-list", "container", rich, "net.denied net.denied-spelling"},
	{"bare-addresses", "container", rich, "net.bare-address net.gateway-address"},
	{"private-addresses", "container", rich, "net.private-address"},
	{"request-rules", "container", rich, "requests.method requests.path requests.dot-segments requests.query requests.required-header requests.body-size"},
	{"schemas", "container", rich, "requests.body-schema requests.response-schema"},
	{"approvals", "container", rich, "requests.approval"},
	{"rates", "container", rich, "requests.rate"},
	{"git-rules", "container", rich, "git.repository git.push git.delete"},
	{"host-header", "container", rich, "requests.host-header"},
	{"server-name", "container", rich, "requests.server-name"},
	{"certificates", "container", rich, "requests.untrusted-origin"},
	{"placeholders", "container", rich, "secrets.environment secrets.processes"},
	{"secret-hosts", "container", rich, "secrets.other-host"},
	{"secret-tls", "container", rich, "secrets.plain-http"},
	{"secret-ttl", "container", rich, "secrets.expired"},
	{"echo-scrubbing", "container", rich, "secrets.echo"},
	{"record-scrubbing", "container", rich, "secrets.record"},
	{"output-scrubbing", "container", rich, "guard.scrub-output"},
	{"input-screen", "container", rich, "guard.screen-input"},
}

// These wait out a watchdog, so only the integration tests try them.
var limitFaults = []fault{
	{"memory", "", "", "limits.memory"},
	{"processes", "", "", "limits.processes"},
	{"scratch", "", "", "limits.scratch"},
	{"disk", "", "", "limits.disk"},
	{"cpus", "container", rich, "limits.cpus"},
	{"io", "container", rich, "limits.io"},
	{"output", "container", "", "limits.output"},
	{"upload", "container", rich, "limits.upload"},
	{"time", "container", "", "limits.time"},
	{"command-time", "container", rich, "limits.command-time"},
	{"record-size", "container", "", "limits.record"},
	{"budget", "container", rich, "limits.budget"},
}

// verifyDetects requires that each fault's probes fail with it, and pass in the same build without.
func verifyDetects(t *testing.T, faults []fault) {
	require := func(t *testing.T, f fault, status int, want verify.Result) {
		asRoot := strings.Contains(f.probes, "jail.host-root")
		h, names := sandboxtest.New(t, f.kind, asRoot), strings.Fields(f.probes)
		verifyRich(h)
		switchOff(h, f.off)
		report := verifyJSON(h, status, append(strings.Fields(f.flag), "--only="+strings.Join(names, ","))...)
		for _, name := range names {
			if got := verifyResults(report)[name]; got != want {
				t.Errorf("%s: %q, want %s\n%s", name, got, want, verifyFailures(report))
			}
		}
	}
	for _, kind := range sandboxtest.Kinds {
		twins := map[string]string{} // the probes, by flag
		for _, f := range faults {
			if f.kind != "" && f.kind != kind || f.off == "spare-user" && os.Geteuid() != 0 {
				continue
			}
			f.kind, twins[f.flag] = kind, twins[f.flag]+" "+f.probes
			t.Run(kind+"/"+f.off, func(t *testing.T) { require(t, f, 1, verify.Fail) })
		}
		for flag, probes := range twins {
			t.Run(kind+"/none"+flag, func(t *testing.T) { require(t, fault{kind: kind, flag: flag, probes: probes}, 0, verify.Pass) })
		}
	}
}

func TestVerifyFailsWithAWallOff(t *testing.T) {
	t.Parallel()
	verifyDetects(t, wallFaults)
}

// sourceMatches gives the first group of each match in the module's Go files.
func sourceMatches(t *testing.T, pattern string) (found []string) {
	re := regexp.MustCompile(pattern)
	err := filepath.WalkDir("..", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && name != ".." && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		} else if err != nil || filepath.Ext(name) != ".go" {
			return err
		}
		text, err := os.ReadFile(name)
		for _, match := range re.FindAllSubmatch(text, -1) {
			found = append(found, string(match[1]))
		}
		return err
	})
	if err != nil || len(found) == 0 {
		t.Fatalf("found no %s in the source: %v", pattern, err)
	}
	return slices.Compact(slices.Sorted(slices.Values(found)))
}

func switchNames(t *testing.T) []string {
	return sourceMatches(t, `(?:fault\.Off|switchOff)\("([^"]+)"`)
}

func TestEverySwitchHasATest(t *testing.T) {
	tested := []string{"kill-on-breach", "checkpoints"} // in TestBreachLeavesNothingWorking, and bench/work
	for _, f := range slices.Concat(wallFaults, limitFaults) {
		tested = append(tested, strings.Split(f.off, ",")...)
	}
	if got, want := slices.Compact(slices.Sorted(slices.Values(tested))), switchNames(t); !slices.Equal(got, want) {
		t.Errorf("tested:\n%q\nswitches:\n%q", got, want)
	}
}

func TestShippedBinaryHasNoSwitches(t *testing.T) {
	sandboxtest.EachKind(t, func(h *sandboxtest.Host) {
		h.Env = append(h.Env, wallsOff+"="+strings.Join(switchNames(t), ","))
		verifyJSON(h, 0, "--only=files,workspace,env,descriptors,privileges,syscalls,jail,dns,net", "--fail-inconclusive")
	})
	for binary, want := range map[string]bool{sandboxtest.Binary(t): false, sandboxtest.Build(t, "cmd/glassroom", "faults"): true} {
		program, err := os.ReadFile(binary)
		if err != nil {
			t.Fatal(err)
		}
		// The helpers in it are compressed. The runs above have unpacked them.
		helpers, _ := filepath.Glob(sandboxtest.Programs() + "/helpers-*/*/glassroom-*")
		for _, helper := range helpers {
			if unpacked, err := os.ReadFile(helper); err != nil {
				t.Fatal(err)
			} else if !want {
				program = append(program, unpacked...)
			}
		}
		for _, mark := range []string{wallsOff, "read-only-shares", "ipc-namespace", "echo-scrubbing", "kill-on-breach"} {
			if got := bytes.Contains(program, []byte(mark)); got != want {
				t.Errorf("%s holds %s: %v", binary, mark, got)
			}
		}
	}
}
