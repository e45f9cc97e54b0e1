package daemon

import (
	"context"
	"net/http"
	"os"
	"path"
)

// As in E2B, a call's user decides where a relative path starts and who owns
// what is made. The daemon's own rights decide what may be done.

// The messages of filesystem.Filesystem.
type (
	pathRequest struct {
		Path  string
		Depth uint32
	}
	entryReply struct {
		Entry *entry `json:"entry"`
	}
	entryList struct {
		Entries []*entry `json:"entries,omitempty"`
	}
)

// maxEntries bounds a listing, which is one message.
const maxEntries = 200_000

// locate returns a call's user and the full path that it means by name.
func (d *daemon) locate(r *http.Request, name string) (*account, string, error) {
	who, err := d.userOf(r)
	if err != nil {
		return nil, "", err
	}
	return who, who.resolve(name), nil
}

func replyWith(name string) (entryReply, error) {
	e, err := newDescriber().describe(name)
	return entryReply{e}, err
}

func (d *daemon) stat(r *http.Request, request *pathRequest) (entryReply, error) {
	_, name, err := d.locate(r, request.Path)
	if err != nil {
		return entryReply{}, err
	}
	return replyWith(name)
}

func (d *daemon) makeDir(r *http.Request, request *pathRequest) (entryReply, error) {
	who, name, err := d.locate(r, request.Path)
	if err != nil {
		return entryReply{}, err
	}
	if checkFolder(name) == nil {
		return entryReply{}, fail(alreadyExists, "%s already exists", name)
	}
	if err := d.makeFolders(name, who); err != nil {
		return entryReply{}, err
	}
	return replyWith(name)
}

func checkFolder(name string) error {
	info, err := os.Stat(name)
	if err == nil && !info.IsDir() {
		return fail(invalidArgument, "%s is not a directory", name)
	}
	return err
}

func (d *daemon) listDir(r *http.Request, request *pathRequest) (list entryList, err error) {
	_, name, err := d.locate(r, request.Path)
	if err == nil {
		err = checkFolder(name)
	}
	if err == nil {
		err = list.add(r.Context(), newDescriber(), name, max(request.Depth, 1))
	}
	return list, err
}

// add lists each folder's entries by name, after the folder. It follows no links below the first.
func (l *entryList) add(ctx context.Context, d describer, folder string, depth uint32) error {
	names, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	for _, name := range names {
		if len(l.Entries) == maxEntries {
			return fail(invalidArgument, "the listing has over %d entries; list a narrower folder, or less deeply", maxEntries)
		} else if ctx.Err() != nil {
			return ctx.Err()
		}
		e, err := d.describe(path.Join(folder, name.Name()))
		if err != nil {
			continue // it has just gone
		}
		if l.Entries = append(l.Entries, e); name.IsDir() && depth > 1 {
			if err := l.add(ctx, d, e.Path, depth-1); err != nil && !os.IsNotExist(err) && !os.IsPermission(err) {
				return err
			}
		}
	}
	return nil
}

// remove takes a folder with all that it holds, and has no quarrel with what is already gone.
func (d *daemon) remove(r *http.Request, request *pathRequest) (empty, error) {
	_, name, err := d.locate(r, request.Path)
	switch {
	case err != nil:
		return empty{}, err
	case request.Path == "" || name == "/":
		return empty{}, fail(invalidArgument, "the path to remove is empty or /; name a file or folder")
	}
	return empty{}, os.RemoveAll(name)
}
