// Command attrs runs in a sandbox. It prints the owner, mode, link count and extended attributes
// of each file that it is given or, given none, its own effective ids and capabilities.
package main

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

func main() {
	if len(os.Args) == 1 {
		var caps [2]unix.CapUserData
		check(unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &caps[0]))
		fmt.Printf("%d:%d caps %x\n", os.Geteuid(), os.Getegid(), caps[0].Effective)
	}
	for _, name := range os.Args[1:] {
		var st unix.Stat_t
		check(unix.Lstat(name, &st))
		fmt.Printf("%s %d:%d %o", name, st.Uid, st.Gid, st.Mode&0o7777)
		if st.Mode&unix.S_IFMT != unix.S_IFDIR && st.Nlink != 1 {
			fmt.Printf(" links %d", st.Nlink)
		}
		buffer := make([]byte, 4096)
		n, err := unix.Llistxattr(name, buffer)
		check(err)
		for _, xattr := range slices.Sorted(strings.FieldsFuncSeq(string(buffer[:n]), func(r rune) bool { return r == 0 })) {
			n, err := unix.Lgetxattr(name, xattr, buffer)
			check(err)
			fmt.Printf(" %s=%x", xattr, buffer[:n])
		}
		fmt.Println()
	}
}

func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
