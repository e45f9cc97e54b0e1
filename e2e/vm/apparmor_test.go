//go:build integration

package vm

import (
	"net"
	"os"
	"testing"
)

func testJailProfile(t *testing.T) {
	command(t, "apparmor_parser", "--skip-cache", "--add", "/etc/jail.profile")
	for kind, root := range map[string]bool{"gvisor": false, "container": true} {
		t.Run(kind, func(t *testing.T) {
			h := host(t, kind, root)
			h.Write("allowed", "first\n")
			h.Write("forbidden", "second\n")
			h.Sh("cat allowed forbidden").OK().Prints("first\nsecond")
			job := h.StartSh("cat allowed forbidden; echo up; exec sleep 600", h.Policy("jail: {apparmor: test-jail}")).Await("up\n")
			if job.Await("Permission denied"); job.Stdout.String() != "first\nup\n" {
				t.Errorf("under the profile it printed %q", job.Stdout)
			}
			for _, pid := range descendants(h, job) {
				if label := h.Read("/proc/" + pid + "/attr/apparmor/current"); label != "test-jail (enforce)\n" {
					t.Errorf("process %s of the sandbox is under %q", pid, label)
				}
			}
			h.Sh("echo ran", h.Policy("jail: {apparmor: not-loaded}")).Exits(125).Prints("").Says("cannot be applied")
		})
	}
}

// The profile is for a program that runs without Glassroom, so the same script is its own control.
func testExportedProfile(t *testing.T) {
	h := host(t, "container", false)
	// Outside /tmp, where the profile lets a user do anything to their own files.
	h.Project = "/srv/project"
	h.Cwd = h.Mkdir(h.Project)
	for _, name := range []string{"source", ".env", "sub/.env.local", "/srv/data/file", "/srv/out/file", "/srv/private/file"} {
		h.Write(name, "content\n")
	}
	profile := h.Glassroom("policy", "export", "apparmor", "--name=exported", "--ro=/srv/data", "--rw=/srv/out",
		h.Policy("commands: {allow: [bash, cat]}")).OK().Stdout
	must(t, os.WriteFile("/etc/exported.profile", []byte(profile), 0o644))
	command(t, "apparmor_parser", "--skip-cache", "--add", "/etc/exported.profile")
	listener, err := net.Listen("tcp", "127.0.0.1:7000")
	must(t, err)
	defer listener.Close()

	const script = `try() { (eval "$2") >/dev/null 2>&1 && echo "$1"; }
		try read 'cat source'; try read-shared 'cat /srv/data/file'; try write-shared ': >> /srv/out/file'; try scratch ': > /tmp/own-$$'
		try hidden 'cat .env'; try hidden-below 'cat sub/.env.local'; try outside 'cat /srv/private/file'
		try write-project ': >> source'; try write-read-only ': >> /srv/data/file'; try command id; try network ': <> /dev/tcp/127.0.0.1/7000'; :`
	const allowed = "read\nread-shared\nwrite-shared\nscratch\n"
	h.Start(h.Command("bash", "-c", script)).Wait().OK().
		Prints(allowed + "hidden\nhidden-below\noutside\nwrite-project\nwrite-read-only\ncommand\nnetwork")
	h.Start(h.Command("aa-exec", "-p", "exported", "--", "bash", "-c", script)).Wait().OK().Prints(allowed)
}
