package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/pflag"

	"github.com/glassroom-sandbox/glassroom/internal/guest/child"
)

const sudoUsage = "usage: sudo [-EHinsS] [-u USER] [NAME=VALUE...] COMMAND..., or sudo -v"

// sudoCall is sudo's command line.
type sudoCall struct {
	user                            string
	keepHome, setHome, login, shell bool
	vars                            child.Env
	command                         []string
}

func parseSudo(args []string) (*sudoCall, error) {
	c := &sudoCall{vars: child.Env{}}
	flags := pflag.NewFlagSet("sudo", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.SetInterspersed(false)
	flags.StringVarP(&c.user, "user", "u", "", "")
	flags.BoolVarP(&c.setHome, "set-home", "H", false, "")
	flags.BoolVarP(&c.login, "login", "i", false, "")
	flags.BoolVarP(&c.shell, "shell", "s", false, "")
	flags.StringP("preserve-env", "E", "", "")
	flags.Lookup("preserve-env").NoOptDefVal = "all"
	// The rest are about a password, and there is none.
	flags.StringP("prompt", "p", "", "")
	for letter, name := range map[string]string{"n": "non-interactive", "S": "stdin", "A": "askpass"} {
		flags.BoolP(name, letter, false, "")
	}
	var needsNoCommand bool
	for letter, name := range map[string]string{"v": "validate", "k": "reset-timestamp", "K": "remove-timestamp"} {
		flags.BoolVarP(&needsNoCommand, name, letter, false, "")
	}

	// Options and assignments may alternate.
	for len(args) > 0 {
		if err := flags.Parse(args); err != nil {
			return nil, fmt.Errorf("%w; %s", err, sudoUsage)
		}
		args = flags.Args()
		if len(args) == 0 || flags.ArgsLenAtDash() == 0 {
			break
		}
		name, value, assigns := strings.Cut(args[0], "=")
		if !assigns || name == "" || strings.Contains(name, "/") {
			break
		}
		c.vars[name], args = value, args[1:]
	}
	c.command, c.keepHome = args, flags.Changed("preserve-env")
	if len(c.command) == 0 && !needsNoCommand && !c.login && !c.shell {
		return nil, errors.New(sudoUsage)
	}
	return c, nil
}

// argv is the command, inside a shell if one was asked for.
func (c *sudoCall) argv(who *account, callersShell string) []string {
	var argv []string
	switch {
	case c.login:
		argv = []string{cmp.Or(who.shell, "/bin/sh"), "-l"}
	case c.shell:
		argv = []string{cmp.Or(callersShell, who.shell, "/bin/sh")}
	default:
		return c.command
	}
	if len(c.command) == 0 {
		return argv
	}
	// As with the real sudo, the shell expands variables and nothing else.
	var words []string
	for _, word := range c.command {
		words = append(words, `"`+strings.NewReplacer(`\`, `\\`, `"`, `\"`, "`", "\\`", "$(", `\$(`).Replace(word)+`"`)
	}
	return append(argv, "-c", strings.Join(words, " "))
}
