// Package gofer is the host's half of the jail that serves a sandbox's files to its own
// kernel, gVisor or a machine's. It plans what is served, and replaces shares that the host has replaced.
package gofer

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/jail"
	"github.com/glassroom-sandbox/glassroom/internal/wire/ledger"
	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
)

// Tree is one connection to the file servers, and where a kernel is to mount it.
type Tree struct {
	Server           setup.FD
	Target           string
	ReadOnly, NoExec bool
	// Share is nil for a part of the root.
	Share *wall.Share
}

// maxWatches leaves most of the user's inotify watches to their editor and their other sandboxes.
func maxWatches() int {
	text, _ := os.ReadFile("/proc/sys/fs/inotify/max_user_watches") // with none, nothing is cached
	limit, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return limit / 4
}

// Plan fills in what the jail files is to serve. The trees' descriptors go to
// client. The first tree is the root.
func Plan(s *setup.Files, files, client *jail.Process, spec *wall.Spec) (trees []Tree, err error) {
	s.Denied, s.Limits, s.AsRoot = spec.Commands.Denied, spec.Limits, spec.AsRoot && !spec.Daemon
	s.MaxWatches, s.Hiding = maxWatches(), spec.Hiding
	if s.Root, err = files.Root(&spec.Root); err != nil {
		return nil, err
	}
	connect := func(tree Tree) (setup.FD, error) {
		theirs, ours, err := setup.SocketPair(unix.SOCK_STREAM)
		if err != nil {
			return 0, err
		}
		tree.Server = client.Parcel.Add(theirs)
		trees = append(trees, tree)
		return files.Parcel.Add(ours), nil
	}
	serveFromRoot := func(path string) error {
		end, err := connect(Tree{Target: path, ReadOnly: true})
		s.Views = append(s.Views, setup.View{Path: path, Client: end})
		return err
	}
	if err := serveFromRoot("/"); err != nil {
		return nil, err
	}

	covering := spec.Writable()
	if spec.ScratchHome {
		covering = append(covering, spec.Root.Home)
	}
	for _, share := range spec.Shares {
		covering = append(covering, share.Target)
		served := setup.Served{}
		if share.ByName && !s.KeepRoots {
			if served.Replacer, err = startReplacer(files, share); err != nil {
				return nil, err
			}
		}
		if served.Share, err = files.Share(share); err != nil {
			return nil, err
		}
		if share.Volume != nil {
			count, err := ledger.OpenFile(share.Volume.Ledger)
			if err != nil {
				return nil, fmt.Errorf("opening a volume's ledger: %w", err)
			}
			served.Ledger = files.Parcel.Add(count)
		}
		tree := Tree{Target: share.Target, ReadOnly: share.Mode == wall.ReadOnly, NoExec: share.Private && spec.NoExecScratch, Share: &share}
		if served.Client, err = connect(tree); err != nil {
			return nil, err
		}
		s.Shares = append(s.Shares, served)
	}
	// What the root has under another mount needs a mount of its own, unless a share takes its place.
	for _, bind := range spec.Root.Binds {
		if subpath.Within(bind.Target, covering...) && !slices.Contains(covering, bind.Target) {
			if err := serveFromRoot(bind.Target); err != nil {
				return nil, err
			}
		}
	}
	return trees, nil
}
