package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/guest/child"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
)

// sudoAsRoot is the argv[0] of sudo's second start. Only an exec brings root's
// capabilities, which finding and starting the command may need.
const sudoAsRoot = "glassroom-sudo"

// IsSudo reports whether this process was started as a sandbox's sudo.
func IsSudo() bool {
	if path.Base(os.Args[0]) != "sudo" && os.Args[0] != sudoAsRoot {
		return false
	}
	self, _ := os.Executable()
	return self == control.SudoPath
}

func sudoMain() {
	if err := sudo(os.Args); err != nil {
		fmt.Fprintln(os.Stderr, "sudo:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

// sudo returns only if there is no command to become, or on failure.
func sudo(args []string) error {
	call, err := parseSudo(args[1:])
	if err = cmp.Or(err, keepDescriptors()); err != nil {
		return err
	}
	vars := child.ParseEnv(os.Environ())
	if args[0] != sudoAsRoot {
		uid, gid := os.Getuid(), os.Getgid()
		vars["SUDO_USER"] = usersFile.read().nameOf(uint32(uid))
		vars["SUDO_UID"], vars["SUDO_GID"] = strconv.Itoa(uid), strconv.Itoa(gid)
		if uid != 0 {
			if syscall.Setuid(0) != nil {
				return fmt.Errorf("%s may not use sudo here; only root and the default user's own commands may", vars["SUDO_USER"])
			}
			return syscall.Exec(control.SudoPath, append([]string{sudoAsRoot}, args[1:]...), vars.Pairs())
		}
	}
	return call.run(vars)
}

func (c *sudoCall) run(vars child.Env) error {
	name := cmp.Or(c.user, "root")
	if id, err := strconv.ParseUint(strings.TrimPrefix(name, "#"), 10, 31); err == nil {
		name = usersFile.read().nameOf(uint32(id))
	}
	who := findAccount(name)
	if who == nil {
		return fmt.Errorf("unknown user %s", name)
	}
	login := who.login()
	if c.keepHome && !c.setHome && !c.login {
		delete(login, "HOME")
	}
	vars = vars.With(login, c.vars)
	argv := c.argv(who, vars["SHELL"])
	if len(argv) == 0 {
		return nil
	}
	if err := become(who); err != nil {
		return fmt.Errorf("becoming %s: %w", name, err)
	}
	if c.login {
		_ = os.Chdir(who.home) // a user may have none
	}
	dir, _ := os.Getwd()
	program := findProgram(argv[0], dir, vars)
	if program == "" {
		return fmt.Errorf("%s: command not found", argv[0])
	}
	err := child.Exec(program, control.Command{Args: argv, Dir: dir}, func(program string, args []string) error {
		return syscall.Exec(program, args, vars.Pairs())
	})
	return fmt.Errorf("unable to execute %s: %w", program, err)
}

// become leaves the capabilities that daemon.attributes gives the same user.
func become(who *account) error {
	var groups []int
	for _, id := range who.groups() {
		groups = append(groups, int(id))
	}
	err := errors.Join(unix.Prctl(unix.PR_SET_KEEPCAPS, 1, 0, 0, 0), syscall.Setgroups(groups),
		syscall.Setgid(who.gid), syscall.Setuid(who.uid))
	if err != nil || who.uid == 0 {
		return err
	}
	var kept []uintptr
	if who.uid == rootfs.UID {
		kept = sudoCapabilities()
	}
	var mask uint32
	for _, capability := range kept {
		mask |= 1 << capability
	}
	sets := [2]unix.CapUserData{{Effective: mask, Permitted: mask, Inheritable: mask}}
	err = unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	for _, capability := range kept {
		err = cmp.Or(err, unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_RAISE, capability, 0, 0))
	}
	return err
}
