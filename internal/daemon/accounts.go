package daemon

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/rootfs"
)

// account is a user of the sandbox.
type account struct {
	name, home, shell string
	uid, gid          int
}

// table is the lines of /etc/passwd or /etc/group, split into their fields.
type table [][]string

// readTable leaves out what it cannot read, and lines with too few fields.
func readTable(file string, fields int) table {
	text, _ := os.ReadFile(file)
	var rows table
	for line := range strings.Lines(string(text)) {
		if row := strings.Split(strings.TrimSpace(line), ":"); len(row) >= fields {
			rows = append(rows, row)
		}
	}
	return rows
}

func readUsers() table  { return readTable("/etc/passwd", 7) }
func readGroups() table { return readTable("/etc/group", 4) }

// nameOf returns the name that has an id, or else the id.
func (t table) nameOf(id uint32) string {
	number := strconv.FormatUint(uint64(id), 10)
	for _, row := range t {
		if row[2] == number {
			return row[0]
		}
	}
	return number
}

// findAccount returns nil if there is no such user.
func findAccount(name string) *account {
	for _, row := range readUsers() {
		uid, uidErr := strconv.ParseUint(row[2], 10, 31)
		gid, gidErr := strconv.ParseUint(row[3], 10, 31)
		if row[0] == name && uidErr == nil && gidErr == nil {
			return &account{name: name, uid: int(uid), gid: int(gid), home: row[5], shell: row[6]}
		}
	}
	return nil
}

// groups lists the user's own group and those that name it as a member.
func (a *account) groups() []uint32 {
	ids := []uint32{uint32(a.gid)}
	for _, row := range readGroups() {
		if id, err := strconv.ParseUint(row[2], 10, 31); err == nil && slices.Contains(strings.Split(row[3], ","), a.name) {
			ids = append(ids, uint32(id))
		}
	}
	return ids
}

func (a *account) login() map[string]string {
	return map[string]string{"HOME": a.home, "USER": a.name, "LOGNAME": a.name}
}

func (d *daemon) defaultUser() *account {
	return &account{name: d.User, home: d.Home, uid: rootfs.UID, gid: rootfs.GID}
}

// sudoCapabilities are what the default user holds in order to become another.
func sudoCapabilities() []uintptr { return []uintptr{unix.CAP_SETUID, unix.CAP_SETGID} }

// attributes start a process as who, in a session of its own.
func (d *daemon) attributes(who *account) *syscall.SysProcAttr {
	attr := &syscall.SysProcAttr{Setsid: true}
	if !d.isRoot {
		return attr
	}
	attr.Credential = &syscall.Credential{Uid: uint32(who.uid), Gid: uint32(who.gid), Groups: who.groups()}
	if who.uid == rootfs.UID {
		attr.AmbientCaps = sudoCapabilities()
	}
	return attr
}

// give makes who the owner of what the daemon has just made. A share keeps no
// owners, and shows everything as the default user's.
func (d *daemon) give(name string, who *account) {
	if d.isRoot {
		_ = os.Lchown(name, who.uid, who.gid)
	}
}

// makeFolders is os.MkdirAll, with new folders given to who.
func (d *daemon) makeFolders(name string, who *account) error {
	info, err := os.Stat(name)
	switch {
	case err == nil && info.IsDir():
		return nil
	case err == nil:
		return &os.PathError{Op: "mkdir", Path: name, Err: unix.ENOTDIR}
	case !os.IsNotExist(err):
		return err
	}
	if err := d.makeFolders(path.Dir(name), who); err != nil {
		return err
	}
	if err := os.Mkdir(name, 0o755); err == nil {
		d.give(name, who)
	} else if info, _ := os.Stat(name); info == nil || !info.IsDir() { // another request may have made it
		return err
	}
	return nil
}

func (d *daemon) prepareHome() error {
	if !d.OwnHome {
		return nil
	}
	who := d.defaultUser()
	d.give(d.Home, who)
	for name, text := range d.HomeFiles {
		err := d.makeFolders(path.Dir(name), who)
		if err == nil {
			err = os.WriteFile(name, []byte(text), 0o600)
		}
		if err != nil {
			return fmt.Errorf("making %s: %w", name, err)
		}
		d.give(name, who)
	}
	return nil
}
