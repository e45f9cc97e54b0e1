package daemon

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/guest/child"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
)

// account is a user of the sandbox.
type account struct {
	name, home, shell string
	uid, gid          int
	maySudo           bool
}

// table is the lines of /etc/passwd or /etc/group, split into their fields.
type table [][]string

// tableFile is read again only when it has changed, as each read is recorded.
type tableFile struct {
	path   string
	fields int

	mu   sync.Mutex
	seen unix.Stat_t
	rows table
}

var (
	usersFile  = tableFile{path: "/etc/passwd", fields: 7}
	groupsFile = tableFile{path: "/etc/group", fields: 4}
)

// read leaves out what it cannot read, and lines with too few fields.
func (f *tableFile) read() table {
	f.mu.Lock()
	defer f.mu.Unlock()
	var now unix.Stat_t
	if unix.Stat(f.path, &now) == nil && now.Ino == f.seen.Ino && now.Ctim == f.seen.Ctim && now.Size == f.seen.Size {
		return f.rows
	}
	text, _ := os.ReadFile(f.path)
	f.seen, f.rows = now, nil
	for line := range strings.Lines(string(text)) {
		if row := strings.Split(strings.TrimSpace(line), ":"); len(row) >= f.fields {
			f.rows = append(f.rows, row)
		}
	}
	return f.rows
}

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
	for _, row := range usersFile.read() {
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
	for _, row := range groupsFile.read() {
		if id, err := strconv.ParseUint(row[2], 10, 31); err == nil && slices.Contains(strings.Split(row[3], ","), a.name) {
			ids = append(ids, uint32(id))
		}
	}
	return ids
}

func (a *account) login() child.Env {
	return child.Env{"HOME": a.home, "USER": a.name, "LOGNAME": a.name}
}

// ordinaryUser is the one that every sandbox has.
func (d *daemon) ordinaryUser() *account {
	return &account{name: d.User, home: d.Home, uid: rootfs.UID, gid: rootfs.GID, maySudo: true}
}

// userNamed takes no name for the default user.
func (d *daemon) userNamed(name string) (*account, error) {
	usual := d.currentDefaults().User
	if name == "" && d.isRoot {
		name = usual
	}
	if name == "" || name == d.User {
		return d.ordinaryUser(), nil
	}
	if !d.isRoot {
		return nil, fail(connect.CodeUnauthenticated,
			"this sandbox has only the user %q, not %q; for others, its policy needs `user: root` and `filesystem.root: ephemeral`",
			d.User, name)
	}
	who := findAccount(name)
	if who == nil && name == usual {
		who = parseUser(name, d.ImageIDs)
	}
	if who == nil {
		return nil, fail(connect.CodeUnauthenticated, "the sandbox has no user %q in /etc/passwd", name)
	}
	who.maySudo = who.uid == rootfs.UID || name == usual
	return who, nil
}

// parseUser reads a Dockerfile's USER[:GROUP]. As in Docker, a number needs no account. It returns nil for an unknown name.
func parseUser(spec string, ids rootfs.IDs) *account {
	user, group, hasGroup := strings.Cut(spec, ":")
	who := findAccount(user)
	if uid, err := strconv.ParseUint(user, 10, 31); err == nil {
		shown := ids.ShownUID(uint32(uid))
		who = cmp.Or(findAccount(usersFile.read().nameOf(shown)), &account{name: user, home: "/", uid: int(shown)})
	}
	if who == nil || !hasGroup {
		return who
	}
	if gid, err := strconv.ParseUint(group, 10, 31); err == nil {
		who.gid = int(ids.ShownGID(uint32(gid)))
		return who
	}
	for _, row := range groupsFile.read() {
		if gid, err := strconv.ParseUint(row[2], 10, 31); err == nil && row[0] == group {
			who.gid = int(gid)
			return who
		}
	}
	return nil
}

// userOf returns the user that a call's Authorization header picks.
func (d *daemon) userOf(ctx context.Context) (*account, error) {
	name, _, _ := callOf(ctx).request.BasicAuth()
	return d.userNamed(name)
}

// resolve takes a relative path, and ~, from the user's home folder.
func (a *account) resolve(name string) string {
	if name == "~" || strings.HasPrefix(name, "~/") {
		name = "." + name[1:]
	}
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join("/", a.home, name)
}

// sudoCapabilities are what the default user has in order to become another.
func sudoCapabilities() []uintptr { return []uintptr{unix.CAP_SETUID, unix.CAP_SETGID} }

// attributes start a process as who.
func (d *daemon) attributes(who *account) (attr syscall.SysProcAttr) {
	if !d.isRoot {
		return attr
	}
	attr.Credential = &syscall.Credential{Uid: uint32(who.uid), Gid: uint32(who.gid), Groups: who.groups()}
	if who.maySudo && who.uid != 0 {
		attr.AmbientCaps = sudoCapabilities()
	}
	return attr
}

// chown makes who the owner of what the daemon has just made. A share keeps no
// owners, and shows everything as the default user's.
func (d *daemon) chown(name string, who *account) {
	if d.isRoot {
		_ = os.Lchown(name, who.uid, who.gid)
	}
}

// makeFolders is os.MkdirAll, with new folders owned by who.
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
		d.chown(name, who)
	} else if info, _ := os.Stat(name); info == nil || !info.IsDir() { // another request may have made it
		return err
	}
	return nil
}

// prepareFolders does what it can: a folder that stays as it was costs only a convenience.
func (d *daemon) prepareFolders() {
	for _, folder := range d.Given {
		d.chown(folder, d.ordinaryUser())
	}
	const everyones = os.ModeDir | os.ModeSticky | 0o777
	for _, folder := range d.Temporary {
		if info, err := os.Stat(folder); err == nil && info.IsDir() && info.Mode() != everyones {
			_ = os.Chmod(folder, everyones)
		}
	}
}

func (d *daemon) prepareHome() error {
	if !d.OwnHome {
		return nil
	}
	who := d.ordinaryUser()
	d.chown(d.Home, who)
	for name, text := range d.HomeFiles {
		err := d.makeFolders(path.Dir(name), who)
		if err == nil {
			err = os.WriteFile(name, []byte(text), 0o600)
		}
		if err != nil {
			return fmt.Errorf("making %s: %w", name, err)
		}
		d.chown(name, who)
	}
	return nil
}
