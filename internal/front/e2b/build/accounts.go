package build

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/front/builder"
	"github.com/glassroom-sandbox/glassroom/internal/front/builder/layers"
	"github.com/glassroom-sandbox/glassroom/internal/front/builder/tree"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
	"github.com/glassroom-sandbox/glassroom/internal/helper"
	"github.com/glassroom-sandbox/glassroom/internal/image/identity"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
)

// accounts is the lines of passwd or group, each split into its fields.
type accounts [][]string

const (
	passwdFile, groupFile = "/etc/passwd", "/etc/group"
	nameField, idField    = 0, 2
)

func readAccounts(files tree.Tree, name string) (lines accounts, err error) {
	text, err := tree.ReadFile(files, name)
	for line := range strings.Lines(string(text)) {
		if fields := strings.Split(strings.TrimSpace(line), ":"); len(fields) > idField {
			lines = append(lines, fields)
		}
	}
	return lines, err
}

func (a accounts) find(field int, value string) int {
	return slices.IndexFunc(a, func(fields []string) bool { return fields[field] == value })
}

// with puts a line in place of any of its name, and before any other with its number, so that it names that number.
func (a accounts) with(line string) *tree.File {
	added := strings.Split(line, ":")
	a = slices.DeleteFunc(slices.Clone(a), func(fields []string) bool { return fields[nameField] == added[nameField] })
	at := a.find(idField, added[idField])
	if at < 0 {
		at = len(a)
	}
	var text strings.Builder
	for _, fields := range slices.Insert(a, at, added) {
		text.WriteString(strings.Join(fields, ":") + "\n")
	}
	return tree.Text(0o644, text.String())
}

// accountName is what the daemon calls the user of a USER.
func accountName(files tree.Tree, user string) (string, error) {
	name, _, _ := strings.Cut(user, ":")
	passwd, err := readAccounts(files, passwdFile)
	if i := passwd.find(idField, name); i >= 0 {
		name = passwd[i][nameField]
	}
	return name, err
}

// addAccount is nil for a name or a number that the image has.
func addAccount(below tree.Tree, name string) (builder.Change, error) {
	passwd, passwdErr := readAccounts(below, passwdFile)
	group, groupErr := readAccounts(below, groupFile)
	if err := errors.Join(passwdErr, groupErr); err != nil || name == "root" || passwd.find(nameField, name)+passwd.find(idField, name) > -2 {
		return nil, err
	}
	if id, err := strconv.ParseUint(name, 10, 31); err == nil {
		return writeAccount(below, "user"+name, int(id))
	}
	if !templates.ValidName(strings.TrimPrefix(name, "_")) {
		return nil, fmt.Errorf("%.100q is not a user's name", name)
	}
	id := rootfs.UID + 1
	for passwd.find(idField, strconv.Itoa(id)) >= 0 || group.find(idField, strconv.Itoa(id)) >= 0 {
		id++
	}
	return writeAccount(below, name, id)
}

// writeAccount gives the account a group of its own name, unless there is one, and a home.
func writeAccount(below tree.Tree, name string, id int) (builder.Change, error) {
	passwd, passwdErr := readAccounts(below, passwdFile)
	group, groupErr := readAccounts(below, groupFile)
	home, shell, gid := "/home/"+name, "/bin/sh", strconv.Itoa(id)
	if _, _, err := tree.Stat(below, "/bin/bash"); err == nil {
		shell = "/bin/bash"
	}
	files := map[string]*tree.File{}
	if passwd.find(nameField, "root") < 0 { // as in an image with no accounts, where sudo would find nobody
		passwd = append(passwd, []string{"root", "*", "0", "0", "", "/root", shell})
	}
	if group.find(nameField, "root") < 0 {
		group = append(group, []string{"root", "x", "0", ""})
	}
	if i := group.find(nameField, name); i >= 0 && name != identity.ServedUser {
		gid = group[i][idField]
	} else {
		files[groupFile] = group.with(fmt.Sprintf("%s:x:%d:", name, id))
	}
	files[passwdFile] = passwd.with(fmt.Sprintf("%s:*:%d:%s::%s:%s", name, id, gid, home, shell)) // with * it needs no line in shadow
	return func(w *layers.Writer) error {
		for _, name := range []string{groupFile, passwdFile} {
			if err := put(w, name, files[name]); err != nil {
				return err
			}
		}
		if _, err := w.MkdirAll(path.Dir(home), tree.Folder(0o755, 0, 0)); err != nil {
			return err
		}
		_, err := w.MkdirAll(home, tree.Folder(0o755, id, id))
		return err
	}, errors.Join(passwdErr, groupErr)
}

// put writes a file where a name leads. It takes nil for none.
func put(w *layers.Writer, name string, file *tree.File) error {
	name, err := tree.Resolve(w, name)
	if err != nil || file == nil {
		return err
	}
	return w.Cover(name, file)
}

// provision gives a base image what E2B's steps expect: the default user, with the id that it has
// in a sandbox, and sudo. A sandbox covers this sudo with its own.
func (b *build) provision(below tree.Tree) (builder.Change, error) {
	var changes []builder.Change
	if user, missing := layers.FindAccount(below, identity.ServedUser); missing != nil || user.UID != rootfs.UID {
		addUser, err := writeAccount(below, identity.ServedUser, rootfs.UID)
		if err != nil {
			return nil, err
		}
		changes = append(changes, addUser)
	}
	if _, _, missing := tree.Stat(below, control.SudoPath); missing != nil {
		sudo, err := b.sudo()
		if err != nil {
			return nil, hostError{err}
		}
		changes = append(changes, func(w *layers.Writer) error {
			return errors.Join(put(w, control.SudoPath, sudo), put(w, control.ProfilePath, tree.Text(0o644, control.Profile)))
		})
	}
	if changes == nil {
		return nil, nil
	}
	return func(w *layers.Writer) (err error) {
		for _, change := range changes {
			err = errors.Join(err, change(w))
		}
		return err
	}, nil
}

// sudo is the daemon's program. A step's user has no capability, so it is set-uid.
func (b *build) sudo() (*tree.File, error) {
	program, err := helper.Daemon.Path(b.Store.Dir())
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(program)
	if err != nil {
		return nil, err
	}
	file := tree.Text(0o4755, "")
	file.Size, file.Open = info.Size(), func() (io.ReadCloser, error) { return os.Open(program) }
	return file, nil
}
