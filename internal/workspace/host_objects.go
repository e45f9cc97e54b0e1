package workspace

import (
	"errors"
	"io"
	"os"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

const maxAlternates = 8

// openFiles are the packs that are in use.
type openFiles []*os.File

func (o openFiles) close() {
	for _, f := range o {
		f.Close()
	}
}

// store opens the objects of one of the project's git folders, given by its full path.
func (o *openFiles) store(gitDir string, hash gitfile.Hash) *gitfile.Store {
	dirs := []string{gitDir + "/objects"}
	store := &gitfile.Store{Hash: hash, Loose: func(id string) io.ReadCloser {
		for _, dir := range dirs {
			if f := openIn(dir, id[:2]+"/"+id[2:]); f != nil {
				return f
			}
		}
		return nil
	}}
	for i := 0; i < min(len(dirs), maxAlternates); i++ {
		dirs[i], _ = follow(dirs[i], os.Readlink)
		for line := range strings.Lines(string(readIn(dirs[i], "info/alternates", maxSmallFile))) {
			dirs = append(dirs, under(dirs[i], strings.TrimSpace(line)))
		}
		entries, _ := os.ReadDir(dirs[i] + "/pack")
		for _, entry := range entries {
			if stem, ok := strings.CutSuffix(entry.Name(), ".idx"); ok {
				if pack, err := o.pack(openIn(dirs[i], "pack/"+stem+".idx"), openIn(dirs[i], "pack/"+stem+".pack"), hash); err == nil {
					store.Packs = append(store.Packs, pack)
				}
			}
		}
	}
	return store
}

// pack takes over two files, either of which may be nil.
func (o *openFiles) pack(idx, data *os.File, hash gitfile.Hash) (*gitfile.Pack, error) {
	*o = append(*o, idx, data)
	idxInfo, err1 := idx.Stat()
	dataInfo, err2 := data.Stat()
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	return gitfile.OpenPack(io.NewSectionReader(idx, 0, idxInfo.Size()), io.NewSectionReader(data, 0, dataInfo.Size()), hash)
}

func openIn(dir, path string) *os.File {
	t := tree.Try(dir)
	defer t.Close()
	f, _ := t.Open(path)
	return f
}
