package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
)

const sudoUsage = "usage: sudo [-EHinsS] [-u USER] [NAME=VALUE...] COMMAND..., or sudo -v"

// sudoCall is sudo's command line.
type sudoCall struct {
	user                            string
	keepHome, setHome, login, shell bool
	// needsNone says that an option makes sense without a command.
	needsNone bool
	vars      map[string]string
	command   []string
}

func parseSudo(args []string) (*sudoCall, error) {
	c := &sudoCall{vars: map[string]string{}}
	for len(args) > 0 {
		arg := args[0]
		name, value, assigns := strings.Cut(arg, "=")
		var err error
		switch {
		case arg == "--":
			c.command, args = args[1:], nil
		case strings.HasPrefix(arg, "-"):
			args, err = c.option(shortForm(arg), args[1:])
		case assigns && name != "" && !strings.Contains(name, "/"):
			c.vars[name], args = value, args[1:]
		default:
			c.command, args = args, nil
		}
		if err != nil {
			return nil, err
		}
	}
	if len(c.command) == 0 && !c.needsNone {
		return nil, errors.New(sudoUsage)
	}
	return c, nil
}

// shortForm returns an option that it does not know as it is.
func shortForm(option string) string {
	switch name, value, _ := strings.Cut(option, "="); name {
	case "--user":
		return "-u" + value
	case "--prompt":
		return "-p" + value
	case "--preserve-env":
		return "-E"
	case "--set-home":
		return "-H"
	case "--login":
		return "-i"
	case "--shell":
		return "-s"
	case "--non-interactive", "--stdin":
		return "-n"
	case "--validate", "--reset-timestamp", "--remove-timestamp":
		return "-v"
	}
	return option
}

// option takes a run of letters, and returns the arguments that it has not used.
func (c *sudoCall) option(letters string, rest []string) ([]string, error) {
	for i := 1; i < len(letters); i++ {
		switch letters[i] {
		case 'E':
			c.keepHome = true
		case 'H':
			c.setHome = true
		case 'i':
			c.login, c.needsNone = true, true
		case 's':
			c.shell, c.needsNone = true, true
		case 'v', 'k', 'K':
			c.needsNone = true
		case 'n', 'S', 'A': // these are about a password, and there is none
		case 'u', 'p':
			value := letters[i+1:]
			if value == "" && len(rest) == 0 {
				return nil, fmt.Errorf("%s needs a value; %s", letters, sudoUsage)
			} else if value == "" {
				value, rest = rest[0], rest[1:]
			}
			if letters[i] == 'u' {
				c.user = value
			}
			return rest, nil
		default:
			return nil, fmt.Errorf("the sandbox's sudo has no option %s; %s", letters, sudoUsage)
		}
	}
	return rest, nil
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
