package fileop

import (
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

func look(op Op) (string, error) {
	switch op.Kind {
	case Stat, Lstat:
		stat := os.Stat
		if op.Kind == Lstat {
			stat = os.Lstat
		}
		info, err := stat(op.Path)
		if err != nil {
			return "", err
		}
		return describe(info, op.Links), nil
	case List:
		return list(op.Path)
	case Readlink:
		return os.Readlink(op.Path)
	case Tree:
		return tree(op.Path, op.Links)
	}
	return read(op.Kind, op.Path)
}

// describe leaves out what differs between two folders that were changed alike.
func describe(info fs.FileInfo, links bool) string {
	text := info.Mode().String()
	if !info.Mode().IsRegular() {
		return text
	}
	text += fmt.Sprint(" size ", info.Size())
	if info.ModTime().Year() < 1980 {
		text += fmt.Sprint(" backdated ", info.ModTime().Unix())
	}
	if links {
		text += fmt.Sprint(" links ", info.Sys().(*syscall.Stat_t).Nlink)
	}
	return text
}

func list(path string) (string, error) {
	entries, err := os.ReadDir(path)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name()+map[fs.FileMode]string{fs.ModeDir: "/", fs.ModeSymlink: "@"}[entry.Type()])
	}
	return strings.Join(names, " "), err
}

// read also requires that the length which fstat gives is that of the content, as git and tar do.
func read(kind Kind, path string) (text string, err error) {
	err = withFile(path, os.O_RDONLY, func(f *os.File) error {
		size, err := regularSize(f)
		if err != nil {
			return err
		}
		if kind == ReadMap && size > 0 {
			mapping, err := unix.Mmap(int(f.Fd()), 0, size, unix.PROT_READ, unix.MAP_SHARED)
			if err != nil {
				return err
			}
			text = Digest(mapping)
			return unix.Munmap(mapping)
		}
		content, err := io.ReadAll(f)
		if err != nil {
			return err
		}
		text = Digest(content)
		if len(content) != size {
			return fmt.Errorf(", but fstat gave a length of %d", size)
		}
		if kind == ReadText {
			text = string(content)
		}
		return nil
	})
	return text, err
}

func regularSize(f *os.File) (int, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	if info.IsDir() {
		return 0, unix.EISDIR
	}
	return int(info.Size()), nil
}

func readFromStart(f *os.File) ([]byte, error) {
	return io.ReadAll(io.NewSectionReader(f, 0, math.MaxInt32))
}

// tree gives a line for each name. One that is listed and cannot be read says why.
func tree(top string, links bool) (string, error) {
	var text strings.Builder
	err := filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && path == top {
			return nil
		}
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		if err != nil {
			fmt.Fprintln(&text, path, err)
			return nil
		}
		var content string
		switch entry.Type() {
		case 0:
			content, err = read(Read, path)
		case fs.ModeSymlink:
			content, err = os.Readlink(path)
		}
		if err != nil {
			content += " " + err.Error()
		}
		fmt.Fprintln(&text, path, describe(info, links), content)
		return nil
	})
	return text.String(), err
}
