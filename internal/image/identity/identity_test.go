package identity

import (
	"slices"
	"testing"
)

func TestNameAndHome(t *testing.T) {
	for _, c := range []struct {
		caller     Caller
		name, home string
	}{
		{Caller{User: "ada", Home: "/home/ada/"}, "ada", "/home/ada"},
		{Caller{User: "ada", Home: "/root", IsRoot: true}, "user", "/root"},
		{Caller{}, "user", "/home/user"},
		{Caller{User: "a:0:0\nb", Home: "/a:b"}, "user", "/home/user"},
		{Caller{User: "daemon", Home: "/usr/sbin"}, "daemon", "/home/daemon"},
		{Caller{User: "nobody", Home: "/"}, "user", "/home/user"},
	} {
		if name, home := c.caller.Name(), c.caller.HomeInside(); name != c.name || home != c.home {
			t.Errorf("%+v: got %s and %s", c.caller, name, home)
		}
	}
}

func TestInherited(t *testing.T) {
	caller := Caller{Env: []string{
		"TERM=old", "TERM=xterm", "TZ=:Europe/Paris", "LANG=de_DE@euro", "GIT_AUTHOR_NAME=Ada L",
		"LC_ALL=https://u:pw@x.test", "LC_TIME=u:pw@x.test", "LC_TOKEN=secret", "API_KEY=secret", "GIT_AUTHOR_EMAIL=a\nb",
	}}
	want := []string{"TERM=xterm", "TZ=:Europe/Paris", "LANG=de_DE@euro", "GIT_AUTHOR_NAME=Ada L"}
	if got := caller.Inherited(); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
