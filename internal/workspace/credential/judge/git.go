package judge

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
)

// repository is a work tree's last commit. Where that cannot be read from the roots,
// the sandbox's git cannot read it either, and so nothing counts as committed.
type repository struct {
	judge  *Judge
	common string
	// read has the files that say which commit that is.
	read   map[string]rawfs.Stamp
	graph  *gitfile.Graph
	commit string
	packs  []rawfs.File
	closed bool
}

const maxRepositories = 16

// IsCommitted reports whether the last commit has anything at a path.
func (j *Judge) IsCommitted(path string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	_, item := j.findCommitted(path)
	return item.ID != ""
}

// findCommitted is for a caller that holds j.mu.
func (j *Judge) findCommitted(file string) (repo *repository, item gitfile.Item) {
	top := path.Dir(file)
	for ; top != "/"; top = path.Dir(top) {
		if _, err := j.stat(top + "/.git"); err == nil {
			break
		}
	}
	// The second try is for objects that git has packed since.
	for range 2 {
		if repo = j.repository(top); repo.commit == "" {
			break
		}
		tree, err := repo.graph.TreeOf(repo.commit)
		if err == nil {
			item, err = repo.graph.Find(tree, strings.TrimPrefix(file, top+"/"))
		}
		if err == nil && (!item.IsFile() || repo.graph.Has(item.ID)) {
			return repo, item
		}
		repo.close()
	}
	return repo, gitfile.Item{}
}

// committed returns a file as the last commit has it, and notes in r what that depends on.
func (j *Judge) committed(file string, r *remembered) (content []byte, ok bool) {
	var item gitfile.Item
	if r.head, item = j.findCommitted(file); !item.IsFile() && item.Mode != gitfile.ModeLink {
		return nil, false
	}
	blob, err := r.head.graph.Read(item.ID)
	return blob.Data, err == nil && len(blob.Data) <= MaxCommitted
}

// isCheckoutOf reports whether a file has nothing but a blob, which git may have converted or fetched from LFS.
func isCheckoutOf(file, blob []byte) bool {
	if sum := gitfile.LFSObject(blob); sum != "" {
		if got := sha256.Sum256(file); hex.EncodeToString(got[:]) == sum {
			return true
		}
	}
	return bytes.Equal(file, blob) || bytes.Equal(bytes.ReplaceAll(file, []byte("\r\n"), []byte("\n")), blob)
}

func (j *Judge) repository(top string) *repository {
	if repo := j.repos[top]; repo != nil && repo.isCurrent() {
		return repo
	} else if repo != nil {
		repo.close()
	}
	if len(j.repos) >= maxRepositories {
		j.closeRepositories()
	}
	repo := &repository{judge: j, read: map[string]rawfs.Stamp{}}
	j.repos[top] = repo
	if top != "/" {
		repo.open(top)
	}
	return repo
}

func (j *Judge) closeRepositories() {
	for _, repo := range j.repos {
		repo.close()
	}
	clear(j.repos)
}

func (r *repository) close() {
	for _, pack := range r.packs {
		pack.Close()
	}
	r.packs, r.graph, r.closed = nil, nil, true
}

// isCurrent is never true outside a repository, since one may be made at any time.
func (r *repository) isCurrent() bool {
	for name, was := range r.read {
		if st, _ := r.judge.stat(name); rawfs.StampOf(&st) != was {
			return false
		}
	}
	return !r.closed && len(r.read) > 0
}

func (r *repository) open(top string) {
	own := r.pointer(top, ".git", gitfile.GitDirPrefix, top+"/.git")
	r.common = r.pointer(own, "commondir", "", own)
	data, _, _ := r.Read("config", gitfile.MaxIndex)
	config, _ := gitfile.ParseConfig(data) // then the defaults may still fit
	refs, err := gitfile.OpenRefs(r, config)
	if err != nil {
		return
	}
	member, _ := below(own, r.common)
	head := refs.Value(strings.TrimPrefix(member+"/HEAD", "/"))
	if _, r.commit = gitfile.Follow(head, refs.Value); !config.Hash().IsID(r.commit) {
		r.commit = ""
		return
	}
	r.graph = gitfile.NewGraph(config.Hash(), r.store(config.Hash()))
}

// pointer returns the folder that a file of dir names, or otherwise.
func (r *repository) pointer(dir, name, prefix, otherwise string) string {
	data, err := readAll(func() (int, error) { return r.judge.openRegular(dir + "/" + name) }, unix.PathMax)
	if err != nil {
		return otherwise
	}
	return gitfile.PointedTo(dir, strings.TrimPrefix(string(data), prefix))
}

// Read implements gitfile.Folder.
func (r *repository) Read(name string, limit int64) (data []byte, found bool, err error) {
	name = r.common + "/" + name
	st, _ := r.judge.stat(name)
	r.read[name] = rawfs.StampOf(&st)
	data, err = readAll(func() (int, error) { return r.judge.openRegular(name) }, limit)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		return nil, false, nil
	}
	return data, true, err
}

// Files implements gitfile.Folder, for which only a listing of refs needs it.
func (*repository) Files(string) []string { return nil }

func (r *repository) store(hash gitfile.Hash) *gitfile.Store {
	const maxAlternates, maxPacks = 8, 200
	j, dirs := r.judge, []string{r.common + "/objects"}
	store := &gitfile.Store{Hash: hash, Loose: func(id string) io.ReadCloser {
		for _, dir := range dirs {
			if fd, err := j.openRegular(dir + "/" + id[:2] + "/" + id[2:]); err == nil {
				return struct {
					io.Reader
					io.Closer
				}{rawfs.File(fd).Content(), rawfs.File(fd)}
			}
		}
		return nil
	}}
	for i := 0; i < min(len(dirs), maxAlternates); i++ {
		others, _ := readAll(func() (int, error) { return j.openRegular(dirs[i] + "/info/alternates") }, unix.PathMax) // most have none
		for line := range strings.Lines(string(others)) {
			dirs = append(dirs, gitfile.PointedTo(dirs[i], line))
		}
		for name := range j.list(dirs[i] + "/pack") {
			if stem, ok := strings.CutSuffix(dirs[i]+"/pack/"+name, ".idx"); ok && len(store.Packs) < maxPacks {
				if pack, err := gitfile.OpenPack(r.keepOpen(stem+".idx"), r.keepOpen(stem+".pack"), hash); err == nil {
					store.Packs = append(store.Packs, pack)
				}
			}
		}
	}
	return store
}

// keepOpen gives no content for a file that has gone.
func (r *repository) keepOpen(name string) *io.SectionReader {
	fd, err := r.judge.openRegular(name)
	if err != nil {
		return io.NewSectionReader(bytes.NewReader(nil), 0, 0)
	}
	r.packs = append(r.packs, rawfs.File(fd))
	return rawfs.File(fd).Content()
}
