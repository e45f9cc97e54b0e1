package identity

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/wire/netplan"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
)

// Hostname is every sandbox's host name.
const Hostname = "glassroom"

// Existing is what an image already has in /etc. The zero value is nothing.
type Existing struct {
	Passwd, Group, Gitconfig string
}

// Account contains the paths inside that belong to the sandbox's user.
type Account struct {
	Home, Shell string
}

// Etc returns the made-up files of /etc.
func (c Caller) Etc(user Account, has Existing) []rootfs.File {
	name, home, shell, rootHome := c.Name(), user.Home, user.Shell, "/root"
	if c.Served {
		home, has = ServedHome, has.renumbered()
	} else if c.SandboxRoot {
		rootHome = home
	}
	passwd := mergeAccounts(has.Passwd, []string{
		fmt.Sprintf("root:x:0:0:root:%s:%s", rootHome, shell),
		fmt.Sprintf("%s:x:%d:%d:%[1]s:%[4]s:%[5]s", name, rootfs.UID, rootfs.GID, home, shell),
	}, "nobody:x:65534:65534:nobody:/nonexistent:/bin/false")
	group := mergeAccounts(has.Group, []string{
		"root:x:0:",
		fmt.Sprintf("%s:x:%d:", name, rootfs.GID),
	}, "nogroup:x:65534:")
	if c.Served {
		passwd += otherNames(has.Passwd, rootfs.UID)
		group += otherNames(has.Group, rootfs.GID)
	}
	return append([]rootfs.File{
		{Path: "/etc/passwd", Data: []byte(passwd)},
		{Path: "/etc/group", Data: []byte(group)},
		{Path: "/etc/nsswitch.conf", Data: []byte(nsswitch)},
		{Path: "/etc/gitconfig", Data: []byte(has.Gitconfig + "\n" + gitconfig)},
	}, Network()...)
}

// Network returns those of the made-up files that Docker makes up too.
func Network() []rootfs.File {
	return []rootfs.File{
		{Path: "/etc/hostname", Data: []byte(Hostname + "\n")},
		{Path: "/etc/hosts", Data: []byte("127.0.0.1\tlocalhost\n127.0.1.1\t" + Hostname + "\n::1\tip6-localhost ip6-loopback\n")},
		{Path: "/etc/resolv.conf", Data: []byte("nameserver " + netplan.Gateway.String() + "\n")},
	}
}

// Root of a sandbox does not own the project, and no other user's repository
// exists there for git to be wary of.
const gitconfig = "[safe]\n\tdirectory = *\n"

const nsswitch = `passwd: files
group: files
shadow: files
hosts: files dns
networks: files
protocols: files
services: files
`

// mergeAccounts puts ours in place of the lines of a passwd or group file that
// have the same name or number, and adds fallback if its number is free.
func mergeAccounts(existing string, ours []string, fallback string) string {
	lines := slices.Clone(ours)
	for line := range strings.Lines(existing) {
		line = strings.TrimRight(line, "\r\n")
		if _, _, ok := account(line); ok && !clashes(line, ours) {
			lines = append(lines, line)
		}
	}
	if !clashes(fallback, lines) {
		lines = append(lines, fallback)
	}
	return strings.Join(lines, "\n") + "\n"
}

func clashes(line string, others []string) bool {
	name, id, _ := account(line)
	return slices.ContainsFunc(others, func(other string) bool {
		otherName, otherID, _ := account(other)
		return otherName == name || otherID == id
	})
}

func account(line string) (name string, id uint64, ok bool) {
	fields := strings.SplitN(line, ":", 4)
	if len(fields) < 4 {
		return "", 0, false
	}
	id, err := strconv.ParseUint(fields[2], 10, 32)
	return fields[0], id, err == nil
}
