package fileserver

import (
	"cmp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/pkg/abi/linux"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/wire/filewire"
)

// answerOnNode answers the requests that are about one file or folder that exists.
func (c *session) answerOnNode(n *node, request *filewire.Request, reply *filewire.Reply, data []byte) error {
	data = data[:min(request.Length, int64(len(data)))]
	switch request.Op {
	case filewire.Open:
		return c.open(n, request.Flags, reply, data)
	case filewire.Link:
		dir, name, err := c.parent(request.Other)
		if err != nil {
			return err
		}
		defer dir.release()
		linked, err := n.link(dir, name)
		if err != nil {
			return err
		}
		defer linked.release()
		return c.describe(linked, reply)
	case filewire.SetAttr:
		return cmp.Or(n.setAttributes(request), c.describe(n, reply))
	case filewire.Hold:
		return c.openHandle(n, reply)
	case filewire.Locate:
		return c.locate(n, reply, data)
	case filewire.Sync:
		if !n.isDir() || n.upper == none {
			return nil
		}
		fd, err := n.reader()
		if err != nil {
			return err
		}
		c.mu.Unlock()
		defer c.mu.Lock()
		return unix.Fsync(fd)
	case filewire.StatFS:
		fs, err := c.statFS()
		shown := linux.Statfs{
			Type: uint64(fs.Type), BlockSize: fs.Bsize, FragmentSize: fs.Bsize, NameLength: uint64(fs.Namelen),
			Blocks: fs.Blocks, BlocksFree: fs.Bfree, BlocksAvailable: fs.Bavail, Files: fs.Files, FilesFree: fs.Ffree,
		}
		if len(data) < shown.SizeBytes() {
			return unix.EINVAL
		}
		shown.MarshalBytes(data)
		return err
	case filewire.GetXattr:
		size, err := n.getXattr(request.Other, data)
		reply.Length = int64(size)
		return err
	case filewire.ListXattr:
		names, err := n.listXattrs()
		reply.Length = int64(copy(data, strings.Join(names, "\x00")))
		return err
	case filewire.SetXattr:
		return n.setXattr(request.Other, slices.Clone(data), int(request.Flags))
	case filewire.RemoveXattr:
		return n.removeXattr(request.Other)
	}
	return unix.EINVAL
}

// open answers with an entry and no handle if n is not a file: the host has replaced the one that was meant.
func (c *session) open(n *node, flags uint32, reply *filewire.Reply, data []byte) error {
	if n.kind != unix.S_IFREG {
		return c.describe(n, reply)
	}
	if c.Mode == ReadOnly && flags&(unix.O_ACCMODE|unix.O_TRUNC) != unix.O_RDONLY {
		return unix.EROFS
	}
	if err := cmp.Or(n.open(flags), c.describe(n, reply)); err != nil {
		return err
	}
	if err := c.openHandle(n, reply); err != nil {
		return err
	}
	if len(data) > 0 && n.reading.Load() != none {
		size, err := n.readLocked(data, 0)
		if reply.Length = int64(size); err != nil {
			reply.Length = -1
		}
	}
	return nil
}

func (n *node) setAttributes(request *filewire.Request) (err error) {
	if request.Flags&unix.STATX_SIZE != 0 {
		err = n.truncate(uint64(request.Length))
	}
	if err == nil && request.Flags&unix.STATX_MODE != 0 {
		err = n.setMode(request.Mode & 0o7777)
	}
	if err == nil && request.Flags&(unix.STATX_ATIME|unix.STATX_MTIME) != 0 {
		err = n.setTimes(request.Atime, request.Mtime)
	}
	return err
}

func (c *session) locate(n *node, reply *filewire.Reply, data []byte) error {
	path, known := c.pathOf(n.source())
	if !known {
		return unix.ENOENT
	}
	found, err := c.findPath(path)
	defer found.release()
	if err != nil || found.source() == none {
		return unix.ENOENT
	}
	here, errHere := rawfs.Stat(n.source())
	there, errThere := rawfs.Stat(found.source())
	if errHere != nil || errThere != nil || rawfs.IDOf(&here) != rawfs.IDOf(&there) {
		return unix.ENOENT
	}
	reply.Length = int64(copy(data, path))
	return nil
}

// changeName answers the requests that add, move or remove a name.
func (c *session) changeName(request *filewire.Request, reply *filewire.Reply) error {
	dir, name, err := c.parent(request.Path)
	if err != nil {
		return err
	}
	defer dir.release()
	var made *node
	switch request.Op {
	case filewire.Create:
		made, err = dir.createFile(name, request.Mode)
	case filewire.Mkdir:
		made, err = dir.createFolder(name, request.Mode)
	case filewire.Symlink:
		made, err = dir.create(name, makeSymlink(request.Other), true)
	case filewire.Remove:
		defer c.forget(func(n *node) bool { return n.gone })
		return dir.remove(name, request.Flags == unix.AT_REMOVEDIR)
	case filewire.Rename:
		defer c.forget(func(n *node) bool { return n.gone })
		return c.rename(dir, name, request)
	}
	if err != nil {
		return err
	}
	defer made.release()
	if err = c.describe(made, reply); err == nil && dir.watch == filewire.Exclusive {
		err = c.describe(dir, reply) // unpackers look at it after each file
	}
	if err == nil && request.Op == filewire.Create && request.Flags != unix.O_PATH {
		err = c.openHandle(made, reply)
	}
	return err
}

func (c *session) rename(dir *node, name string, request *filewire.Request) error {
	to, newName, err := c.parent(request.Other)
	if err != nil {
		return err
	}
	defer to.release()
	if err := dir.rename(name, to, newName, request.Flags); err != nil {
		return err
	}
	// The folders beneath one that has moved have other paths, and in a layer no source.
	for _, moved := range []*node{to.children[newName], dir.children[name]} {
		if moved != nil && moved.isDir() {
			c.epoch++
		}
	}
	return nil
}
