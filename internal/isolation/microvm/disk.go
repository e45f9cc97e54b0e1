package microvm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// The bounds of an ephemeral root's disk.
const (
	minDisk = 1 << 20
	maxDisk = 1 << 40
)

// newDisk makes an empty file system in a sparse file with no name. The host never reads it again.
func newDisk(ctx context.Context, spec *wall.Spec) (*os.File, error) {
	var program string
	for _, name := range []string{"/usr/sbin/mke2fs", "/sbin/mke2fs", "mke2fs"} {
		if program, _ = exec.LookPath(name); program != "" {
			break
		}
	}
	if program == "" {
		return nil, errors.New("an ephemeral root in a machine needs mke2fs; install e2fsprogs")
	}
	disk, err := spec.SpillFile()
	if err != nil {
		return nil, err
	}
	if err := disk.Truncate(min(max(spec.Limits.Disk, minDisk), maxDisk) &^ 4095); err != nil {
		return nil, errors.Join(fmt.Errorf("making room for the ephemeral root: %w", err), disk.Close())
	}
	// With no journal, backups or checksums, which a disk that is thrown away has no use for, it takes moments.
	format := exec.CommandContext(ctx, program, "-q", "-F", "-t", "ext4", "-m", "0", "-b", "4096", "-i", "8192", "-I", "256",
		"-O", "none,extent,huge_file,flex_bg,dir_index,filetype,ext_attr,large_file,dir_nlink,extra_isize,uninit_bg,sparse_super2",
		"-E", "lazy_itable_init=1,nodiscard,num_backup_sb=0", "/proc/self/fd/3")
	format.ExtraFiles, format.Env = []*os.File{disk}, []string{}
	if said, err := format.CombinedOutput(); err != nil {
		return nil, errors.Join(fmt.Errorf("making the ephemeral root's file system: %w: %s", err, strings.TrimSpace(string(said))), disk.Close())
	}
	return disk, nil
}
