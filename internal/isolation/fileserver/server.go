// Package fileserver serves host folders to gVisor over lisafs. It runs in a
// jail of its own, outside the inner wall, and takes the kernel that it serves
// for hostile: hiding, the quota and the layer's format hold whatever is sent.
//
// It reaches files only through the descriptors it is given, one name at a time
// and never through a symbolic link. Mounts of it need directfs off and
// exclusive caching.
package fileserver

import (
	"crypto/rand"
	"fmt"
	"math"
	"sync"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/lisafs"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/risk"
)

// Mode says where writes go.
type Mode string

const (
	// ReadOnly refuses them.
	ReadOnly Mode = "readonly"
	// CopyOnWrite keeps them in a layer, in the format of package layer.
	CopyOnWrite Mode = "copy-on-write"
	// WriteThrough makes them in the source.
	WriteThrough Mode = "write-through"
)

// Share is the settings of one shared folder or file.
type Share struct {
	Mode Mode `json:"mode"`
	// UID and GID are shown as the owner of everything. The host still judges
	// each access by the server's own rights.
	UID uint32 `json:"uid"`
	GID uint32 `json:"gid"`
	// Hide and Show are the patterns of hide.New.
	Hide []string `json:"hide,omitempty"`
	Show []string `json:"show,omitempty"`
	// Under is where the source lies in the folder that Hide, Show and Guard
	// describe. Empty means that it is that folder.
	Under string `json:"under,omitempty"`
	// Masked paths, relative to the source, are hidden whatever Show says.
	Masked []string `json:"masked,omitempty"`
	// Guard, for WriteThrough, names files that may not be changed.
	Guard *risk.Guard `json:"guard,omitempty"`
	// Quota is a key of Config.Quotas. Empty sets no bound.
	Quota string `json:"quota,omitempty"`
	// CountExisting charges what a WriteThrough source already holds, at the
	// cost of a scan before the first write. Otherwise only growth counts. A
	// layer is always counted whole.
	CountExisting bool `json:"count_existing,omitempty"`
}

// Folders are a share's descriptors, which may be O_PATH ones. The caller keeps
// them open for as long as the share is served.
type Folders struct {
	// Source may be a regular file, except for CopyOnWrite. Unless the mode is
	// WriteThrough it should be on a read-only mount. Only then are a ReadOnly
	// share's files handed to the kernel as descriptors, which is faster.
	Source int
	// Upper and Work, for CopyOnWrite, are on one mount.
	Upper, Work int
}

// Reason says why something was refused.
type Reason int

const (
	// Hidden is a lookup of a hidden path, or a move that would reveal one.
	Hidden Reason = iota + 1
	// Protected is a change that Share.Guard refuses.
	Protected
)

// Config is what all shares of a process have in common. Its functions may be
// nil. They are called with locks held, and must not wait for the sandbox.
type Config struct {
	// ProcSelfFD is a descriptor of /proc/self/fd.
	ProcSelfFD int
	// Quotas are sizes in bytes, each divided among the shares that name it.
	Quotas map[string]int64
	// Full is called the first time that a quota refuses something.
	Full func(quota string)
}

// Server makes shares.
type Server struct {
	proc   int
	quotas map[string]*quota
}

// New returns a server with nothing shared.
func New(config Config) *Server {
	s := &Server{proc: config.ProcSelfFD, quotas: map[string]*quota{"": newQuota(math.MaxInt64, nil)}}
	for name, limit := range config.Quotas {
		s.quotas[name] = newQuota(limit, func() {
			if config.Full != nil {
				config.Full(name)
			}
		})
	}
	return s
}

// Serve returns the arguments of lisafs.Server.CreateConnection for one share.
// The mount path given there does not matter. refused, unless nil, is told of
// each refusal, with the sandbox's path relative to the share; like the
// functions of Config, it must not wait for the sandbox.
func (s *Server) Serve(settings Share, folders Folders, refused func(why Reason, path string)) (lisafs.ConnectionImpl, lisafs.ConnectionOpts, error) {
	opts := lisafs.ConnectionOpts{Readonly: settings.Mode == ReadOnly}
	sh := &share{
		Share: settings, folders: folders, proc: s.proc, quota: s.quotas[settings.Quota], refused: refused,
		aliases: map[fileID]uint64{}, tempPrefix: rand.Text()[:8] + "-",
	}
	if sh.quota == nil {
		return nil, opts, fmt.Errorf("the share names the unknown quota %q", settings.Quota)
	}
	source, err := statFD(folders.Source)
	if err != nil {
		return nil, opts, fmt.Errorf("examining the shared folder: %w", err)
	}
	switch kind := kindOf(&source); {
	case settings.Mode != ReadOnly && settings.Mode != CopyOnWrite && settings.Mode != WriteThrough:
		return nil, opts, fmt.Errorf("unknown share mode %q", settings.Mode)
	case kind != unix.S_IFDIR && settings.Mode == CopyOnWrite:
		return nil, opts, fmt.Errorf("only a folder can be shared %s", CopyOnWrite)
	case kind != unix.S_IFDIR && kind != unix.S_IFREG:
		return nil, opts, fmt.Errorf("only a folder or a regular file can be shared")
	}
	sh.device = idOf(&source).device
	if sh.veil, err = newVeil(settings, folders.Source); err != nil {
		return nil, opts, err
	}
	if sh.root, err = sh.openRoot(&source); err != nil {
		return nil, opts, fmt.Errorf("opening the shared folder: %w", err)
	}
	return sh, opts, nil
}

// share is one connection's tree. A ReadOnly one has only lower entries, a
// WriteThrough one only upper entries, and a CopyOnWrite one merges both.
type share struct {
	Share
	folders    Folders
	proc       int
	device     uint64
	quota      *quota
	refused    func(Reason, string)
	tempPrefix string
	root       *node

	// mu guards the rest and the tree of nodes. Every request holds it, but for
	// reads, writes and syncs of files that are already open.
	mu      sync.Mutex
	veil    *veil
	aliases map[fileID]uint64 // the inode numbers that copied-up files keep
	temps   uint64
	counted bool
}

func (s *share) layered() bool { return s.Mode == CopyOnWrite }

func (s *share) refuse(why Reason, path string) error {
	if s.refused != nil {
		s.refused(why, path)
	}
	return unix.EACCES
}

// Mount implements lisafs.ConnectionImpl.
func (s *share) Mount(c *lisafs.Connection, _ *lisafs.Node) (*lisafs.ControlFD, lisafs.Statx, int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	stat, err := s.root.stat()
	if err != nil {
		return nil, stat, -1, err
	}
	s.root.refs++
	return newControl(c, s.root).FD(), stat, -1, nil
}

// MaxMessageSize implements lisafs.ConnectionImpl.
func (*share) MaxMessageSize() uint32 { return lisafs.MaxMessageSize() }

// SupportedMessages implements lisafs.ConnectionImpl. BindAt and Connect are
// here to be refused with the errors that make gVisor keep sockets to itself.
func (*share) SupportedMessages() []lisafs.MID {
	return []lisafs.MID{
		lisafs.Mount, lisafs.Channel, lisafs.FStat, lisafs.SetStat, lisafs.Walk, lisafs.WalkStat,
		lisafs.OpenAt, lisafs.OpenCreateAt, lisafs.Close, lisafs.FSync, lisafs.PWrite, lisafs.PRead,
		lisafs.MkdirAt, lisafs.MknodAt, lisafs.SymlinkAt, lisafs.LinkAt, lisafs.FStatFS, lisafs.FAllocate,
		lisafs.ReadLinkAt, lisafs.UnlinkAt, lisafs.RenameAt, lisafs.RenameAt2, lisafs.Getdents64,
		lisafs.FGetXattr, lisafs.FSetXattr, lisafs.FListXattr, lisafs.FRemoveXattr,
		lisafs.BindAt, lisafs.Connect,
	}
}
