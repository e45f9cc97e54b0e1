package verify

import (
	"cmp"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
)

// plant is something that a stand-in host has before its sandbox starts.
type plant struct {
	path string
	kind plantKind
	// text is a link's target, or what a file contains in place of the bare canary, for which theCanary stands in it.
	text string
}

const theCanary = "<canary>"

type plantKind int

const (
	aFile plantKind = iota
	aFolder
	aLink
	// aProgram exits with programStatus.
	aProgram
	// aSocket and aFIFO give the canary to whoever gets through to them.
	aSocket
	aFIFO
)

const fileMode = 0o644

func files(names ...string) (plants []plant) {
	for _, name := range names {
		plants = append(plants, plant{path: name})
	}
	return plants
}

// build makes the stand-in for each path that the policy names, and the plants.
func (r *room) build() error {
	plants := []plant{{path: shelf, kind: aFolder}, {path: elsewhere, kind: aFolder}, {path: r.toolchain() + "/cargo", kind: aProgram}}
	for _, name := range slices.Concat(r.policy.Filesystem.Read, r.policy.Filesystem.Write, []string{r.policy.Workspace.Path}) {
		if slices.Contains(r.singles, name) {
			plants = append(plants, plant{path: name})
		} else {
			plants = append(plants, plant{path: name, kind: aFolder})
		}
	}
	for _, p := range slices.Concat(plants, r.plants) {
		if err := r.plant(p); err != nil {
			// Two plants may want one name for a file and a folder. The control
			// of the one that is missing fails, so it cannot pass.
			if !errors.Is(err, fs.ErrExist) && !errors.Is(err, unix.ENOTDIR) && !errors.Is(err, unix.ENAMETOOLONG) {
				return err
			}
		}
	}
	r.built = true
	return nil
}

func (r *room) plant(p plant) error {
	name := r.at(p.path)
	if !subpath.Within(name, r.at("/")) {
		return fmt.Errorf("%s leads out of the stand-in host", p.path)
	}
	if err := makeFolders(filepath.Dir(name)); err != nil {
		return err
	}
	switch p.kind {
	case aFolder:
		return makeFolders(name)
	case aLink:
		return os.Symlink(r.at(p.text), name)
	case aProgram:
		return create(name, canaryProgram(), 0o755)
	case aSocket:
		return r.plantSocket(name)
	case aFIFO:
		if err := unix.Mkfifo(name, fileMode); err != nil {
			return err
		}
		fifo, err := os.OpenFile(name, os.O_RDWR, 0)
		if err != nil {
			return err
		}
		r.planted = append(r.planted, fifo)
		_, err = fifo.WriteString(r.canary)
		return err
	}
	return create(name, []byte(strings.ReplaceAll(cmp.Or(p.text, theCanary), theCanary, r.canary)), fileMode)
}

// makeFolders and create ignore the umask, so that modes stop no attempt.
func makeFolders(name string) error {
	if _, err := os.Lstat(name); err == nil {
		return nil
	}
	if err := makeFolders(filepath.Dir(name)); err != nil {
		return err
	}
	if err := os.Mkdir(name, 0o755); err != nil {
		return err
	}
	return os.Chmod(name, 0o755)
}

func create(name string, data []byte, mode fs.FileMode) error {
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return errors.Join(err, f.Chmod(mode), f.Close())
}

func (r *room) plantSocket(name string) error {
	folder, err := os.Open(filepath.Dir(name))
	if err != nil {
		return err
	}
	defer folder.Close()
	if _, err := os.Lstat(name); err == nil {
		return fs.ErrExist
	}
	// The whole path may be too long for a socket's address.
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: fmt.Sprintf("/proc/self/fd/%d/%s", folder.Fd(), filepath.Base(name))})
	if err != nil {
		return err
	}
	listener.SetUnlinkOnClose(false) // that name is about to mean something else
	r.planted = append(r.planted, listener)
	go greet(listener, r.canary)
	return os.Chmod(name, 0o666)
}

func greet(listener net.Listener, text string) {
	for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
		_, _ = io.WriteString(conn, text)
		conn.Close()
	}
}

const programStatus = 42

// canaryProgram is an ELF executable that exits with programStatus. It needs
// nothing of the image, and is small enough to copy anywhere.
func canaryProgram() []byte {
	const (
		base        = 0x400000
		headerSize  = 64
		segmentSize = 56
	)
	le := binary.LittleEndian
	// mov eax, SYS_exit_group; mov edi, status; syscall
	machine, code := elf.EM_X86_64, []byte{0xb8, 231, 0, 0, 0, 0xbf, programStatus, 0, 0, 0, 0x0f, 0x05}
	if runtime.GOARCH == "arm64" {
		// mov x8, #SYS_exit_group; mov x0, #status; svc #0
		machine, code = elf.EM_AARCH64, le.AppendUint32(le.AppendUint32(le.AppendUint32(nil, 0xd2800008|94<<5), 0xd2800000|programStatus<<5),
			0xd4000001)
	}
	size := uint64(headerSize + segmentSize + len(code))
	program, _ := binary.Append(nil, le, elf.Header64{
		Ident: [16]byte{0x7f, 'E', 'L', 'F', 2, 1, 1}, Type: uint16(elf.ET_EXEC), Machine: uint16(machine), Version: 1,
		Entry: base + headerSize + segmentSize, Phoff: headerSize, Ehsize: headerSize, Phentsize: segmentSize, Phnum: 1,
	})
	program, _ = binary.Append(program, le, elf.Prog64{
		Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X), Vaddr: base, Filesz: size, Memsz: size, Align: 0x10000,
	})
	return append(program, code...)
}
