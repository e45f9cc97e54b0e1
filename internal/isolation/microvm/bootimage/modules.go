package bootimage

import (
	"bytes"
	"debug/elf"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/ulikunitz/xz"

	"github.com/glassroom-sandbox/glassroom/internal/image/unpack"
)

// The drivers that every machine needs, and those for an ephemeral root.
var (
	baseModules = []string{"virtio_mmio", "virtio_console", "virtiofs", "virtio_net"}
	diskModules = []string{"virtio_blk", "ext4", "overlay"}
)

// checksumModule is one that ext4 asks for by name when it mounts, in the kernels that have it.
const checksumModule = "crc32c_generic"

const maxModule = 64 << 20

type module struct {
	name string
	code []byte
}

// shelf is the modules of one kernel. It reads their own notes of what they depend
// on, since modules.dep is made only when a package is installed.
type shelf struct {
	files   map[string]string
	present map[string]bool // built in, or taken
	taken   []module
}

func moduleName(path string) (string, bool) {
	name, _, ok := strings.Cut(filepath.Base(path), ".ko")
	return strings.ReplaceAll(name, "-", "_"), ok
}

// gatherModules returns none for a kernel with no folder of them, which must have all built in.
func gatherModules(folder string) (base, disk []module, err error) {
	if folder == "" {
		return nil, nil, nil
	}
	s := shelf{files: map[string]string{}, present: map[string]bool{}}
	builtIn, err := os.ReadFile(folder + "/modules.builtin")
	if err != nil {
		return nil, nil, err
	}
	for path := range strings.FieldsSeq(string(builtIn)) {
		name, _ := moduleName(path)
		s.present[name] = true
	}
	_ = filepath.WalkDir(folder+"/kernel", func(path string, entry fs.DirEntry, err error) error {
		if name, ok := moduleName(path); ok && err == nil && !entry.IsDir() {
			s.files[name] = path
		}
		return nil // a module that is needed and cannot be found is reported below
	})
	forDisk := diskModules
	if s.files[checksumModule] != "" {
		forDisk = append([]string{checksumModule}, forDisk...)
	}
	var sets [2][]module
	for i, names := range [][]string{baseModules, forDisk} {
		for _, name := range names {
			if err := s.take(name); err != nil {
				return nil, nil, fmt.Errorf("%s: %w", folder, err)
			}
		}
		sets[i], s.taken = s.taken, nil
	}
	return sets[0], sets[1], nil
}

// take adds a module after those that it depends on.
func (s *shelf) take(name string) error {
	if s.present[name] {
		return nil
	} else if s.files[name] == "" {
		return fmt.Errorf("the module %s is neither there nor built in", name)
	}
	s.present[name] = true
	code, err := readModule(s.files[name])
	if err != nil {
		return fmt.Errorf("reading the module %s: %w", name, err)
	}
	depends, err := dependencies(code)
	if err != nil {
		return fmt.Errorf("reading the module %s: %w", name, err)
	}
	for _, other := range depends {
		if err := s.take(strings.ReplaceAll(other, "-", "_")); err != nil {
			return err
		}
	}
	s.taken = append(s.taken, module{name, code})
	return nil
}

// readModule undoes any compression, which not every kernel can do by itself.
func readModule(path string) ([]byte, error) {
	stored, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var plain io.Reader
	if strings.HasSuffix(path, ".xz") {
		plain, err = xz.NewReader(bytes.NewReader(stored))
	} else {
		var stream io.ReadCloser
		if stream, err = unpack.Decompress(bytes.NewReader(stored)); err == nil {
			defer stream.Close()
		}
		plain = stream
	}
	if err != nil {
		return nil, err
	}
	code, err := io.ReadAll(io.LimitReader(plain, maxModule+1))
	if len(code) > maxModule {
		return nil, fmt.Errorf("it is over %d MiB", maxModule>>20)
	}
	return code, err
}

func dependencies(code []byte) ([]string, error) {
	file, err := elf.NewFile(bytes.NewReader(code))
	if err != nil {
		return nil, err
	}
	section := file.Section(".modinfo")
	if section == nil {
		return nil, nil
	}
	notes, err := section.Data()
	for note := range strings.SplitSeq(string(notes), "\x00") {
		if list, ok := strings.CutPrefix(note, "depends="); ok && list != "" {
			return strings.Split(list, ","), err
		}
	}
	return nil, err
}
