package daemon_test

import (
	"os"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/supervisor"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/policy"
)

func TestUsersAndSudo(t *testing.T) {
	b := start(t, withUsers)
	b.prints("grep -c ' /home/user ' /proc/mounts; true", "0")
	// Root has no more than in any sandbox of root's.
	b.prints("sudo grep CapEff /proc/self/status; grep CapEff /proc/self/status", "CapEff:\t00000000a00405fb\nCapEff:\t00000000000000c0")
	b.prints(`echo $(id -un) $(id -u) $(id -G) $HOME $USER $PWD $(stat -c %U . /etc /etc/passwd)`, "user 1000 1000 /home/user user /home/user user root root")
	b.prints(`echo $(id -un) $HOME $USER $PWD`, "root /root root /root", as("root")...)
	b.prints(`echo to >/dev/stderr`, "to")
	b.fails(`touch /etc/made`, "Permission denied")
	b.prints(`sudo touch /etc/made /bin/made && stat -c %U /etc/made`, "root")
	b.prints(`echo piped | sudo tee /etc/made >/dev/null; cat /etc/made`, "piped")
	b.prints(`printf 'echo $SUDO_USER $HOME $A' >mine; chmod 700 mine; sudo A=b ./mine; sudo -E ./mine`, "user /root b\nuser /home/user")
	b.prints(`sudo chown nobody mine; sudo -u nobody stat -c %U mine; sudo -i pwd`, "nobody\n/root")
	b.prints(`sudo -u user sudo id -un`, "root", as("root")...)
	b.fails(`sudo -u nobody sudo id`, "nobody may not use sudo")
	b.fails(`sudo id`, "nobody may not use sudo", as("nobody")...)
	b.fails(`sudo no-such-thing`, "command not found")
	b.prints(`sudo sh -c 'exit 7'; echo $?`, "7")
	b.expect(204, "POST", "/init", `{"envVars":{"PATH":"/added:/usr/bin:/bin","KEPT":"yes"}}`)
	b.prints(`echo $PATH $KEPT`, "/.glassroom/bin:/added:/home/user/.local/bin:/usr/bin:/bin:/.glassroom/fallback yes")
	if r := b.run("true", as("stranger")...); r.code != "unauthenticated" {
		t.Errorf("an unknown user got %+v", r)
	}
}

func TestTheOperatorsIdentityStaysOut(t *testing.T) {
	home, config := t.TempDir(), configOf(t, withUsers)
	if err := os.WriteFile(home+"/.gitconfig", []byte("[user]\nname = The Operator\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	config.Environ = []string{"PATH=/usr/bin:/bin", "HOME=" + home, "USER=operator", "GIT_AUTHOR_EMAIL=operator@example.test"}
	for daemon, want := range map[bool]bool{true: false, false: true} {
		config.Daemon = daemon
		var out strings.Builder
		command := supervisor.Command{Streams: control.Streams{Stdout: &out}}
		const script = "env | grep ^GIT; grep -rsh ^ /etc/gitconfig /etc/glassroom/git; true"
		command.Args, command.Stdout = []string{"sh", "-c", script}, control.Pipe
		p, err := startWith(t, config).Exec(t.Context(), command)
		if err != nil {
			t.Fatal(err)
		}
		if status, _ := p.Wait(); status != 0 || strings.Contains(out.String(), "The Operator") != want || strings.Contains(out.String(), "operator@") != want {
			t.Errorf("with Daemon %v: status %d, %s", daemon, status, &out)
		}
	}
}

func TestWithoutBothRootAndAnEphemeralRootThereIsOneUser(t *testing.T) {
	for _, change := range []func(*policy.Policy){
		func(*policy.Policy) {},
		func(p *policy.Policy) { p.User = policy.UserRoot },
		func(p *policy.Policy) { p.Filesystem.Root = policy.RootEphemeral },
	} {
		b := start(t, change)
		b.prints(`touch made; echo $(id -un) $PWD $(stat -c %U made) $(grep CapPrm /proc/self/status)`, "user /home/user user CapPrm: 0000000000000000", as("user")...)
		b.fails("/.glassroom/bin/sudo id", "No such file")
		if r := b.run("true", as("root")...); r.code != "unauthenticated" || !strings.Contains(r.message, "user: root") {
			t.Errorf("root got %+v", r)
		}
		b.expect(401, "GET", "/files?path=/etc/passwd&username=root", "")
		b.expect(200, "GET", "/files?path=/etc/passwd&username=user", "")
	}
}
