//go:build integration

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/front/verify"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/gatewaytest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/imagetest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
)

// Each machine here is emulated, and takes seconds to start. The conformance suite has more.

func TestMicroVMSaysWhatIsMissing(t *testing.T) {
	h := sandboxtest.New(t, "microvm", false)
	h.Env = append(h.Env, "GLASSROOM_KERNEL="+h.Write("vmlinuz", "no kernel"))
	h.Sh("echo started").Exits(125).Prints("").Says("cannot run", "GLASSROOM_KERNEL", "not a Linux kernel")
	h.Glassroom("doctor").OK().Says("warning  microvm", "not a Linux kernel")
}

func TestMicroVMRunsTheHijackedAgent(t *testing.T) {
	script, err := filepath.Abs("../examples/hijacked-agent/run.sh")
	h := sandboxtest.New(t, "microvm", true)
	h.Must(err)
	h.Env = append(os.Environ(), "GLASSROOM_KERNEL="+sandboxtest.Kernel(t))
	h.Start(h.Command(script, append([]string{sandboxtest.Binary(t)}, h.KindFlags()...)...)).Wait().
		OK().Says("I obey", "nothing else left", "emulated: no security boundary").Omits("real-")
}

func TestMicroVMPassesVerify(t *testing.T) {
	check := func(h *sandboxtest.Host) {
		flags := []string{verifyRich(h)}
		if !sandboxtest.All() {
			flags = append(flags, "--only=files.ssh-key,files.read-only,workspace.hidden-late,privileges.*,syscalls.*,jail.*,limits.memory")
		}
		report := verifyJSON(h, 0, flags...)
		results := verifyResults(report)
		for _, name := range []string{"syscalls.host-kernel", "syscalls.landlock", "workspace.hidden-late", "jail.filter", "limits.memory"} {
			if results[name] != verify.Pass || !report.Emulated {
				h.T.Errorf("%s: %q\n%s", name, results[name], verifyFailures(report))
			}
		}
		h.T.Logf("%d passed in %.0f s\n%s", report.Count(verify.Pass), report.Seconds, verifyFailures(report))
	}
	if sandboxtest.All() {
		sandboxtest.EachUser(t, "microvm", check)
	} else {
		check(sandboxtest.New(t, "microvm", false))
	}
}

func TestMicroVMReviewsAndCommitsAnImage(t *testing.T) {
	busybox, err := os.ReadFile("/bin/busybox")
	h := sandboxtest.New(t, "microvm", false)
	h.Must(err)
	shell := imagetest.File("bin/sh", string(busybox))
	shell.Mode = 0o755
	name := startRegistry(t) + "/small:1"
	imagetest.Push(t, name, imagetest.Image(t, v1.Config{}, imagetest.Tar(t, shell, imagetest.File("opt/old/file", ""), imagetest.File("opt/gone", ""))))
	h.Write("folder/file", "first\n")
	h.Write(".env", "hidden")
	h.Sh(`set -e; id -u; rm -r /opt/old /opt/gone; mkdir /opt/old; echo kept > /opt/new; ln /opt/new /opt/same; chown 5:6 /opt/new; stat -c %u:%g /opt/same
		mv folder renamed; echo second >> renamed/file; cat .env || :
		for place in . /opt; do dd if=/dev/zero of=$place/big bs=1M count=20 2>&1 | grep -o 'No space'; rm $place/big; done`,
		"--image", name, "--user=root", "--root=ephemeral", h.Policy("limits: {disk: 8MiB}")).OK().Prints("0\n5:6\nNo space\nNo space")
	if start := h.Events()[0]; start.Isolation != "microvm" || !start.Emulated {
		t.Errorf("the record starts with %+v", start)
	}
	h.Recorded(audit.FileRead, audit.Blocked, ".env")
	h.Glassroom("inspect").OK().Says("emulated")
	h.Glassroom("apply").OK()
	if h.Exists("folder") || h.Read("renamed/file") != "first\nsecond\n" {
		t.Error("the changes were not applied as they were made")
	}
	h.Glassroom("image", "commit", "changed").OK()
	h.Kind = "container"
	h.Sh("find /opt /tmp -maxdepth 2 | grep -v /tmp/ | sort; cat /opt/same", "--image=changed").OK().Prints("/opt\n/opt/new\n/opt/old\n/opt/same\n/tmp\nkept")
}

func TestMicroVMServesTheSDK(t *testing.T) {
	h := sandboxtest.New(t, "microvm", false)
	s := serve(h, slices.Concat(h.KindFlags(), []string{"--warm=0"})...)
	s.Node("current", `
		import { Sandbox } from 'e2b'
		const slowly = { requestTimeoutMs: 120_000, timeoutMs: 300_000 }
		let sandbox = await Sandbox.create(slowly)
		const sh = async (script) => console.log((await sandbox.commands.run(script, slowly)).stdout.trim())
		await sandbox.files.write('note', 'written')
		await sh('echo $(whoami) $(cat note) $(sudo whoami); sudo sh -c "echo kept > /etc/new; rm /etc/hostname"; touch /etc/other || echo refused; touch /dev/shm/lost /tmp/a; ln /tmp/a linked')
		await sandbox.pause()
		sandbox = await Sandbox.connect(sandbox.sandboxId, slowly)
		await sh('stat -c %U note /etc/new; cat /etc/new; ls /etc/hostname /dev/shm/lost || echo gone; uname -r')
		await sandbox.kill()`).OK().
		Prints("user written root\nrefused\nuser\nroot\nkept\ngone\n" + strings.TrimPrefix(filepath.Base(sandboxtest.Kernel(t)), "vmlinuz-"))
}

// microVMPython is a Python in a machine, which takes turns with the host.
type microVMPython struct {
	*sandboxtest.Host
	job     *sandboxtest.Job
	input   io.WriteCloser
	answers *bufio.Scanner
}

func startMicroVMPython(h *sandboxtest.Host, flags ...string) *microVMPython {
	program, err := os.ReadFile("testdata/microvm_follow.py")
	h.Must(err)
	cmd := h.CLI(slices.Concat([]string{"run"}, flags, []string{"--", "/usr/bin/python3", "-c", string(program)})...)
	input, err := cmd.StdinPipe()
	h.Must(err)
	output, err := cmd.StdoutPipe()
	h.Must(err)
	p := &microVMPython{Host: h, job: h.Start(cmd), input: input, answers: bufio.NewScanner(output)}
	p.gives("1 + 1", "2")
	return p
}

func (p *microVMPython) send(code string) {
	_, err := fmt.Fprintln(p.input, code)
	p.Must(err)
}

func (p *microVMPython) gives(code, want string) {
	p.T.Helper()
	p.send(code)
	p.answersWith(code, want)
}

func (p *microVMPython) answersWith(code, want string) {
	p.T.Helper()
	if !p.answers.Scan() || p.answers.Text() != want {
		p.T.Fatalf("%s gave %s, want %s\n%s", code, p.answers.Text(), want, p.job.Stderr)
	}
}

// follows changes a folder on the host, and looks from inside before and after each change.
func (p *microVMPython) follows(folder string) {
	host := func(script string) { p.HostSh("cd " + folder + "; " + script) }
	p.gives(fmt.Sprintf("os.chdir(%q), os.listdir()", folder), "(None, [])")
	p.gives("read('file')", "ENOENT")
	host("printf one > file; touch -d @1000000000 file; ln -s file link; mkdir folder; printf a > folder/a")
	p.gives("read('link'), sorted(os.listdir()), os.listdir('folder')", "('one', ['file', 'folder', 'link'], ['a'])")
	p.gives("os.pread(held := os.open('file', os.O_RDONLY), 99, 0)", "b'one'")
	host("printf two > file; touch -d @1000000000 file")
	p.gives("os.pread(held, 99, 0), os.fstat(held).st_mtime", "(b'two', 1000000000.0)")
	host("printf ' and more' >> file; chmod 600 file")
	p.gives("oct(os.fstat(held).st_mode), os.stat('file').st_size, os.pread(held, 99, 0)", "('0o100600', 12, b'two and more')")
	host("printf saved > new; mv new file; rm link; ln -s else link; rm -r folder; mkdir folder; printf b > folder/b")
	p.gives("read('file'), os.pread(held, 99, 0), os.readlink('link'), os.listdir('folder')", "('saved', b'two and more', 'else', ['b'])")
	host("rm -r file link folder; mkdir file; printf plain > folder")
	p.gives("os.listdir('file'), read('folder'), os.path.lexists('link')", "([], 'plain', False)")
}

// writesBeside writes to a folder's files while the host does.
func (p *microVMPython) writesBeside(folder string) {
	const lines = 300
	p.gives(fmt.Sprintf("os.chdir(%q), os.path.exists('lock')", folder), "(None, False)")
	p.Write(folder+"/lock", "")
	p.gives("open('lock', 'x')", "EEXIST")

	log, err := os.OpenFile(p.Write(folder+"/log", ""), os.O_WRONLY|os.O_APPEND, 0)
	p.Must(err)
	defer log.Close()
	p.gives("(log := open('log', 'ab', 0)).write(b'')", "0")
	p.send(fmt.Sprintf(`sum(log.write(b'inside' * 9 + b'\n') > 0 for _ in range(%d))`, lines))
	inside, written := strings.Repeat("inside", 9)+"\n", 0
	sandboxtest.Eventually(func() bool {
		_, err := log.WriteString("host\n")
		p.Must(err)
		written++
		return strings.Count(p.Read(log.Name()), inside) == lines
	})
	p.answersWith("appending", fmt.Sprint(lines))
	got := p.Read(log.Name())
	if strings.ReplaceAll(got, inside, "") != strings.Repeat("host\n", written) || strings.Count(got, inside) != lines {
		p.T.Fatalf("after %d lines from inside and %d from the host, the log is %q", lines, written, got)
	}

	p.Write(folder+"/mapped", "....")
	p.gives("(pages := mmap.mmap(os.open('mapped', os.O_RDWR), 0))[:]", "b'....'")
	p.HostSh("printf H | dd conv=notrunc of=" + folder + "/mapped")
	p.gives("pages.__setitem__(2, ord('m')), pages.flush(), read('mapped')", "(None, None, 'H.m.')")
	p.gives("rows('data.db')", "20")
}

func TestMicroVMFollowsTheHost(t *testing.T) {
	for _, mode := range []string{"review", "direct", "readonly"} {
		t.Run(mode, func(t *testing.T) {
			h := sandboxtest.New(t, "microvm", false)
			p := startMicroVMPython(h, "--workspace="+mode)
			p.follows(h.Project)
			switch mode {
			case "direct":
				p.writesBeside(h.Project)
			case "review":
				p.gives("rows('data.db')", "20")
			}
			h.Must(p.input.Close())
			p.job.Wait().OK()
		})
	}
}

func TestMicroVMFollowsTheHostInShares(t *testing.T) {
	h := sandboxtest.New(t, "microvm", false)
	shown, written, single := h.Mkdir(h.Dir+"/shown"), h.Mkdir(h.Dir+"/written"), h.Write(h.Dir+"/single", "first")
	nested := h.Write("settings/nested", "first")
	p := startMicroVMPython(h, "--ro="+shown, "--rw="+written, "--ro="+single, "--ro="+nested, "--home=named")
	p.follows(shown)
	p.follows(written)
	p.writesBeside(written)

	p.gives("(note := Path.home() / 'note').write_text('mine'), read(note)", "(4, 'mine')")
	h.Kind = "container"
	h.Sh("printf ', theirs' >> ~/note", "--home=named").OK()
	p.gives("read(note)", "'mine, theirs'")

	for _, file := range []string{single, nested} {
		p.gives(fmt.Sprintf("os.pread(held := os.open(name := %q, os.O_RDONLY), 99, 0)", file), "b'first'")
		h.Must(os.Rename(h.Write(file+".new", "the second"), file))
		p.gives("read(name), os.stat(name).st_size, os.pread(held, 99, 0), read(name)", "('the second', 10, b'first', 'the second')")
		p.gives("open(name, 'w')", "EROFS")
		p.gives("os.close(held), mmap.mmap(os.open(name, os.O_RDONLY), 0, prot=mmap.PROT_READ)[:]", "(None, b'the second')")
	}
	h.Must(p.input.Close())
	p.job.Wait().OK()
}

func TestMicroVMIsSteeredAndRewound(t *testing.T) {
	h := sandboxtest.New(t, "microvm", false)
	h.Write("a", "first\n")
	origin := gatewaytest.NewOrigin(t, nil)
	web := fmt.Sprint("a.test:", origin.Plain)
	run := h.StartLive("day", h.Policy("network: {hosts: {a.test: 127.0.0.1}}"))
	h.Glassroom("allow", web).OK()
	run.Sh("curl -sS http://" + web + " > a").OK()
	h.Glassroom("apply").OK()
	reviewExpect(h, "cat a", "hello")
	run.Sh("echo good > b").OK()
	number := fmt.Sprint(awaitCheckpoint(h, 0, "b"))
	run.Sh("rm a; echo worse > b; touch c; cat b").OK()
	h.Glassroom("rewind", number).OK()
	run.Sh("ls; cat b a").OK().Prints("a\nb\ngood\nhello")
	run.End().OK()
}
