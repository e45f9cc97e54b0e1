package daemon

import (
	"context"
	"os"
	"path"

	"connectrpc.com/connect"

	pb "github.com/glassroom-sandbox/glassroom/internal/guest/daemon/daemonpb"
)

// As in E2B, a call's user decides where a relative path starts and who owns
// what is made. The daemon's own rights decide what may be done.

// maxEntries bounds a listing, which is one message.
const maxEntries = 200_000

// locate returns a call's user and the full path that it means by name.
func (d *daemon) locate(ctx context.Context, name string) (*account, string, error) {
	who, err := d.userOf(ctx)
	if err != nil {
		return nil, "", err
	}
	return who, d.resolve(who, name), nil
}

func replyWith(name string) (*pb.EntryReply, error) {
	e, err := newDescriber().describe(name)
	return &pb.EntryReply{Entry: e}, err
}

func (d *daemon) stat(ctx context.Context, request *pb.PathRequest) (*pb.EntryReply, error) {
	_, name, err := d.locate(ctx, request.Path)
	if err != nil {
		return nil, err
	}
	return replyWith(name)
}

func (d *daemon) makeDir(ctx context.Context, request *pb.PathRequest) (*pb.EntryReply, error) {
	who, name, err := d.locate(ctx, request.Path)
	if err != nil {
		return nil, err
	}
	if checkFolder(name) == nil {
		return nil, fail(connect.CodeAlreadyExists, "%s already exists", name)
	}
	if err := d.makeFolders(name, who); err != nil {
		return nil, err
	}
	return replyWith(name)
}

func checkFolder(name string) error {
	info, err := os.Stat(name)
	if err == nil && !info.IsDir() {
		return invalid("%s is not a directory", name)
	}
	return err
}

func (d *daemon) listDir(ctx context.Context, request *pb.PathRequest) (*pb.EntryList, error) {
	list := &pb.EntryList{}
	_, name, err := d.locate(ctx, request.Path)
	if err == nil {
		err = checkFolder(name)
	}
	if err == nil {
		err = newDescriber().list(ctx, list, name, max(request.Depth, 1))
	}
	return list, err
}

// list adds each folder's entries by name, after the folder. It follows no links below the first.
func (d describer) list(ctx context.Context, l *pb.EntryList, folder string, depth uint32) error {
	names, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	for _, name := range names {
		if len(l.Entries) == maxEntries {
			return invalid("the listing has over %d entries; list a narrower folder, or less deeply", maxEntries)
		} else if ctx.Err() != nil {
			return ctx.Err()
		}
		full := path.Join(folder, name.Name())
		e, err := d.describe(full)
		if err != nil {
			continue // it has just gone
		}
		l.Entries = append(l.Entries, e)
		if name.IsDir() && depth > 1 {
			if err := d.list(ctx, l, full, depth-1); err != nil && !os.IsNotExist(err) && !os.IsPermission(err) {
				return err
			}
		}
	}
	return nil
}

// remove takes a folder with all that is in it. What is already gone is no error.
func (d *daemon) remove(ctx context.Context, request *pb.PathRequest) (*empty, error) {
	_, name, err := d.locate(ctx, request.Path)
	switch {
	case err != nil:
		return nil, err
	case request.Path == "" || name == "/":
		return nil, invalid("the path to remove is empty or /; name a file or folder")
	}
	return &empty{}, os.RemoveAll(name)
}
