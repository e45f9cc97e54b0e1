// Package fileserver serves host folders to a sandbox's kernel: to gVisor over
// package filewire, and over lisafs to a machine or to a gVisor that can be saved.
// It runs in a jail of its own, outside the inner wall, and takes the kernel for
// hostile: hiding, the quota and the layer's format are enforced whatever is sent.
//
// It reaches files only through the descriptors it is given, one name at a time
// and never through a symbolic link. The host may change them at any time.
package fileserver

import (
	"crypto/rand"
	"fmt"
	"math"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/lisafs"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/wire/ledger"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential/judge"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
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
	// Judged is the path by which Config.Judge knows the source. If it is empty, that is not asked.
	Judged string `json:"judged,omitempty"`
	// Masked paths, relative to the source, are hidden whatever the judge says.
	Masked []string `json:"masked,omitempty"`
	// Guard, for WriteThrough, names files that may not be changed.
	Guard *risk.Guard `json:"guard,omitempty"`
	// Quota is a key of Config.Quotas. Empty sets no bound.
	Quota string `json:"quota,omitempty"`
	// CountExisting charges what a WriteThrough source already contains, at the
	// cost of a scan before the first write. Otherwise only growth counts. A
	// layer is always counted whole.
	CountExisting bool `json:"count_existing,omitempty"`
	// Exclusive says that nothing but this sandbox changes the source.
	Exclusive bool `json:"exclusive,omitempty"`
}

// Folders are a share's descriptors, which may be O_PATH ones. The caller keeps
// them open for as long as the share is served.
type Folders struct {
	// Source may be a regular file, except for CopyOnWrite. Unless the mode is
	// WriteThrough it should be on a read-only mount. Only then are its files
	// handed to the kernel as descriptors, which is faster.
	Source int
	// Upper and Work, for CopyOnWrite, are on one mount. Base is layer.BaseFile,
	// open for reading and writing. With none, no bases are kept.
	Upper, Work int
	Base        *os.File
	// Replacement may be set, except for CopyOnWrite. It returns a new Source if the host
	// has put another in its place, and otherwise -1. missing says that there is none.
	Replacement func() (source int, missing bool)
	// Ledger, if set, makes a WriteThrough share a volume. It takes the place of Share.Quota.
	Ledger *ledger.Ledger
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
	// ProcSelfPath leads there too, and ends in a slash unless it is empty.
	ProcSelfPath string
	// MaxWatches bounds the inotify watches of all shares.
	MaxWatches int
	// Judge says what is hidden, and what is served with other content.
	Judge *judge.Judge
	// Quotas are sizes in bytes, each divided among the shares that name it.
	Quotas map[string]int64
	// Full is called the first time that a quota refuses something.
	Full func(quota string)
}

// Server makes shares.
type Server struct {
	proc     int
	procPath string
	judge    *judge.Judge
	quotas   map[string]*quota
	layers   []*share
	// spareWatches is how many more there may be.
	spareWatches atomic.Int64
}

// New returns a server with nothing shared.
func New(config Config) *Server {
	s := &Server{
		proc: config.ProcSelfFD, procPath: config.ProcSelfPath, judge: config.Judge,
		quotas: map[string]*quota{"": newQuota(math.MaxInt64, nil)},
	}
	s.spareWatches.Store(int64(config.MaxWatches))
	for name, limit := range config.Quotas {
		s.quotas[name] = newQuota(limit, func() {
			if config.Full != nil {
				config.Full(name)
			}
		})
	}
	return s
}

// Refused is told of each refusal, with the sandbox's path relative to the share.
// Like the functions of Config, it may be nil, and must not wait for the sandbox.
type Refused func(why Reason, path string)

// Lisafs returns the arguments of lisafs.Server.CreateConnection for one share.
// The mount path given there does not matter. The client must cache nothing.
func (s *Server) Lisafs(settings Share, folders Folders, refused Refused) (lisafs.ConnectionImpl, lisafs.ConnectionOpts, error) {
	sh, err := s.newShare(settings, folders, refused)
	return sh, lisafs.ConnectionOpts{Readonly: settings.Mode == ReadOnly}, err
}

func (s *Server) newShare(settings Share, folders Folders, refused Refused) (*share, error) {
	sh := &share{
		Share: settings, folders: folders, proc: s.proc, quota: s.quotas[settings.Quota], refused: refused,
		aliases: map[rawfs.ID]uint64{}, tempPrefix: rand.Text()[:8] + "-",
		repositories: map[string]*repository{}, index: servedIndex{fd: none},
	}
	if sh.quota == nil {
		return nil, fmt.Errorf("the share names the unknown quota %q", settings.Quota)
	}
	source, err := rawfs.Stat(folders.Source)
	if err != nil {
		return nil, fmt.Errorf("examining the shared folder: %w", err)
	}
	switch kind := rawfs.Kind(&source); {
	case settings.Mode != ReadOnly && settings.Mode != CopyOnWrite && settings.Mode != WriteThrough:
		return nil, fmt.Errorf("unknown share mode %q", settings.Mode)
	case kind != unix.S_IFDIR && settings.Mode == CopyOnWrite:
		return nil, fmt.Errorf("only a folder can be shared %s", CopyOnWrite)
	case kind != unix.S_IFDIR && kind != unix.S_IFREG:
		return nil, fmt.Errorf("only a folder or a regular file can be shared")
	}
	sh.device = rawfs.IDOf(&source).Device
	sh.hider = s.newHider(settings, folders.Source)
	if sh.root, err = sh.openRoot(&source); err != nil {
		return nil, fmt.Errorf("opening the shared folder: %w", err)
	}
	if sh.layered() && settings.Judged != "" { // and not a cache's
		s.layers = append(s.layers, sh)
	}
	return sh, nil
}

// share is one connection's tree. A ReadOnly one has only lower entries, a
// WriteThrough one only upper entries, and a CopyOnWrite one merges both.
type share struct {
	Share
	folders    Folders
	proc       int
	device     uint64
	quota      *quota
	refused    Refused
	tempPrefix string

	// mu guards the rest and the tree of nodes. Every request holds it, but for
	// reads, writes and syncs of files that are already open.
	mu      sync.Mutex
	hider   *hider
	aliases map[rawfs.ID]uint64 // the inode numbers that copied-up files keep
	temps   uint64
	counted bool
	root    *node
	// rootChecked is the root as it was when it was last known to be in its place.
	rootChecked rawfs.Stamp
	rootMissing bool

	bases        *layer.BaseWriter      // nil until the first is kept
	repositories map[string]*repository // by the path of the git folder
	index        servedIndex
	// reloaded, if set, is called when the host has changed the layer.
	reloaded func()
}

// currentRoot is the root, after a look at whether the host has put another in its place.
func (s *share) currentRoot() *node {
	if s.folders.Replacement == nil {
		return s.root
	}
	// Moving or removing it changes its ctime. Until another is there, the question stays open.
	st, err := rawfs.Stat(s.root.top())
	if err != nil || s.rootChecked == rawfs.StampOf(&st) {
		return s.root
	}
	fd, missing := s.folders.Replacement()
	s.rootChecked, s.rootMissing = rawfs.Stamp{}, missing
	if !missing && since(layer.Nanos(st.Ctime)) > 2*time.Second { // or the same tick may see another change
		s.rootChecked = rawfs.StampOf(&st)
	}
	if st, err = rawfs.Stat(fd); err != nil || rawfs.Kind(&st) != s.root.kind {
		closeAll(fd)
		return s.root
	}
	old := s.root
	s.folders.Source = fd
	s.hider.replace(fd)
	s.root, _ = s.openRoot(&st) // only a layer can fail
	old.detach()
	old.release()
	return s.root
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
