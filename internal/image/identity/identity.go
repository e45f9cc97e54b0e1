// Package identity makes up who and where a sandbox is: its accounts, host
// name, name server and basic environment. It runs on the host.
package identity

import (
	"path"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/environ"
)

// Caller describes whoever starts a sandbox.
type Caller struct {
	Env     []string // NAME=VALUE pairs; of two with one name, the later wins
	Home    string   // empty if the caller has none
	User    string   // login name; empty if unknown
	State   string   // Glassroom's state folder, which no sandbox may see
	Project string   // the workspace's folder, even if its mode is none
	// IsRoot says that the caller is root of the host.
	IsRoot bool
	// SandboxRoot says that the workload runs as root of the sandbox.
	SandboxRoot bool
	// Served says that the sandbox is for E2B's clients, who expect ServedUser.
	// The caller's toolchains stay where they are.
	Served bool
	// AsIs says that the image keeps its own accounts and settings.
	AsIs bool
}

// The ordinary user of a served sandbox.
const (
	ServedUser = "user"
	ServedHome = "/home/user"
)

// Getenv returns the caller's value of a variable, or "".
func (c Caller) Getenv(name string) string { return environ.Get(c.Env, name) }

// Name is the name of the sandbox's ordinary user.
func (c Caller) Name() string {
	if c.Served {
		return ServedUser
	}
	if c.IsRoot || c.User == "root" || c.User == "nobody" || c.User == "nogroup" ||
		len(c.User) > 64 || !isWord(c.User, "._-@") || c.User[0] == '-' {
		return "user"
	}
	return c.User
}

// HomeInside is the home folder in the sandbox. It is the caller's own path,
// so that toolchains find themselves, unless a system account's odd home would
// cover something the sandbox needs.
func (c Caller) HomeInside() string {
	home := path.Clean(c.Home)
	top, _, _ := strings.Cut(strings.TrimPrefix(home, "/"), "/")
	switch {
	case !path.IsAbs(home), strings.ContainsAny(home, ":\n\x00"):
	case slices.Contains([]string{"", "bin", "sbin", "lib", "lib64", "etc", "dev", "proc", "sys", "nix"}, top):
	case slices.Contains([]string{"/usr", "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/local", "/tmp", "/var", "/var/tmp", "/run"}, home):
	default:
		return home
	}
	return "/home/" + c.Name()
}

// Login returns the variables that say who the user is.
func (c Caller) Login(home string) []string {
	name := c.Name()
	if c.SandboxRoot {
		name = "root"
	}
	return []string{"HOME=" + home, "USER=" + name, "LOGNAME=" + name}
}

// Inherited is all that every sandbox gets of the caller's environment: the
// terminal, the locale and git's identity. A served sandbox is someone else's,
// and gets none of them.
func (c Caller) Inherited() []string {
	if c.Served {
		// LANG would mean the same, and cost each program two dozen opens.
		return []string{"LC_CTYPE=C.UTF-8"}
	}
	env := c.Settings(
		"TERM", "COLORTERM", "COLORFGBG", "NO_COLOR", "TZ", "LANG", "LANGUAGE", "LC_ALL", "LC_ADDRESS",
		"LC_COLLATE", "LC_CTYPE", "LC_IDENTIFICATION", "LC_MEASUREMENT", "LC_MESSAGES", "LC_MONETARY",
		"LC_NAME", "LC_NUMERIC", "LC_PAPER", "LC_TELEPHONE", "LC_TIME")
	for _, name := range []string{"GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"} {
		if value := c.Getenv(name); isPersonName(value) {
			env = append(env, name+"="+value)
		}
	}
	return env
}

// Settings returns those of the named variables that contain a short plain value,
// such as a version or a locale. An address, which may carry a password, is
// never one.
func (c Caller) Settings(names ...string) []string {
	var env []string
	for _, name := range names {
		value := c.Getenv(name)
		login := strings.Contains(value, "://") || strings.Contains(value, ":") && strings.Contains(value, "@")
		if len(value) <= 128 && isWord(value, "._-+@:;,/<>") && !login {
			env = append(env, name+"="+value)
		}
	}
	return env
}

// isWord reports whether s is one or more ASCII letters, digits and extras.
func isWord(s, extras string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune(extras, r)
	})
}

func isPersonName(s string) bool {
	return s != "" && len(s) <= 256 && !strings.Contains(s, "://") &&
		!strings.ContainsFunc(s, func(r rune) bool { return r < ' ' })
}
