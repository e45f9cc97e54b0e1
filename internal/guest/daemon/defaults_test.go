package daemon_test

import (
	"strings"
	"testing"
)

func TestDefaultsOfATemplate(t *testing.T) {
	t.Parallel()
	b := start(t, withUsers)
	b.prints("sudo mkdir -m 777 /app && touch /app/inside", "")
	b.expect(204, "POST", "/init", `{"defaultUser":"root","defaultWorkdir":"/app","envVars":{"A":"template","B":"template"}}`)
	b.expect(204, "POST", "/init", `{"envVars":{"B":"client"}}`)
	b.prints(`echo $(id -un) $HOME $PWD $A $B`, "root /root /app template client")
	b.prints(`echo $(id -un) $HOME $PWD`, "user /home/user /app", as("user")...)
	interpreterOf(b).executes(`echo $(id -un) $PWD`, `"root /app\n"`)
	b.expect(204, "POST", "/init", `{"envVars":{"B":"copy"}}`)
	interpreterOf(b).executes(`echo $A $B`, `"template copy\n"`)
	for request, want := range map[string]string{`{}`: `"/app"`, `{"path":"."}`: `"/root"`} {
		if got := b.call(200, "filesystem.Filesystem/Stat", request); !strings.Contains(got, want) {
			t.Errorf("Stat of %s: got %s, want %s", request, got, want)
		}
	}
	for user, want := range map[string]string{
		"nobody": "65534 65534 root", "1000": "1000 1000 root", "4242": "4242 0 root", "user:nogroup": "1000 65534 root", "7:8": "7 8 root",
	} {
		b.expect(204, "POST", "/init", `{"defaultUser":"`+user+`"}`)
		b.prints(`echo $(id -u) $(id -g) $(sudo id -un)`, want)
	}
	b.expect(204, "POST", "/init", `{"defaultUser":"stranger","defaultWorkdir":"/gone"}`)
	if r := b.run("true"); r.code != "unauthenticated" {
		t.Errorf("an unknown default user got %+v", r)
	}
	if r := b.run("true", as("user")...); r.code != "invalid_argument" {
		t.Errorf("a missing default folder got %+v", r)
	}
}

func TestTheOnlyUserStaysTheDefault(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.expect(204, "POST", "/init", `{"defaultUser":"root","defaultWorkdir":"/tmp"}`)
	b.prints(`echo $(id -un) $PWD`, "user /tmp")
}
